"""Remakes the files beside it: rows.csv, and the same rows as pyarrow writes them in several ways."""

import csv
import datetime
import decimal
import shutil
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

HERE = Path(__file__).parent
ROWS = 60
CITIES = ["Zürich", 'a "b", c', "two\nlines", None, " padded ", "NA"]
GENRES = [["a", "b"], [], ["b", "b", "c,d"], None, ["e", None]]

COLUMNS: dict[str, tuple[Any, list[Any]]] = {
    "label": (pa.bool_(), [row % 3 == 0 for row in range(ROWS)]),
    "price": (pa.float64(), [None if row % 7 == 0 else row / 7 for row in range(ROWS)]),
    "score": (pa.float32(), [row / 10 - 2 for row in range(ROWS)]),
    "count": (pa.int16(), [row * row - 100 for row in range(ROWS)]),
    "cost": (pa.decimal128(7, 2), [decimal.Decimal(row * 125) / 100 for row in range(ROWS)]),
    "user_id": (pa.uint64(), [2**64 - 1 - row % 5 for row in range(ROWS)]),
    "shop_id": (pa.float64(), [[100000.0, 7.0, None][row % 3] for row in range(ROWS)]),
    "city": (pa.dictionary(pa.int32(), pa.string()), [CITIES[row % 6] for row in range(ROWS)]),
    "day": (pa.date32(), [datetime.date(2024, 2, 27) + datetime.timedelta(row % 4) for row in range(ROWS)]),
    "hour": (pa.timestamp("us"), [datetime.datetime(2024, 1, 1, row % 3 * 10) for row in range(ROWS)]),
    "genres": (pa.list_(pa.string()), [GENRES[row % 5] for row in range(ROWS)]),
    "seen": (pa.large_list(pa.int64()), [list(range(row % 4)) for row in range(ROWS)]),
}


def cell(value: object) -> str:
    if isinstance(value, list):
        return "|".join(map(cell, value))
    return "" if value is None else str(value)


def main() -> None:
    with (HERE / "rows.csv").open("w", newline="", encoding="utf-8") as file:
        writer = csv.writer(file, lineterminator="\n")
        writer.writerow(COLUMNS)
        writer.writerows(zip(*(map(cell, values) for _, values in COLUMNS.values()), strict=True))
    table = pa.table({name: pa.array(values, kind) for name, (kind, values) in COLUMNS.items()})
    pq.write_table(table, HERE / "snappy.parquet", write_page_checksum=True)
    shutil.rmtree(HERE / "parts", ignore_errors=True)
    (HERE / "parts").mkdir()
    (HERE / "parts/_SUCCESS").write_text("done\n")
    ways: list[dict[str, Any]] = [
        {"compression": "zstd", "data_page_version": "2.0"},
        {"compression": "gzip", "use_dictionary": False, "row_group_size": 7},
        {"compression": "lz4", "use_deprecated_int96_timestamps": True},
        {"compression": "brotli"},
        {"compression": "none"},
        {},  # This one has no rows.
    ]
    for part, way in enumerate(ways):
        rows = table.slice(12 * part, 12).select(sorted(COLUMNS) if part % 2 else list(COLUMNS))
        pq.write_table(
            rows, HERE / f"parts/{part}.parquet", store_schema=False, write_statistics=False, **way
        )
    odd = {
        "label": [0, 1, None],
        "x": [1.0, 2.0, 3.0],
        "place": [{"north": 1, "east": 2}] * 3,
        "vector": [[0.5, 0.25]] * 3,
    }
    pq.write_table(pa.table(odd), HERE / "odd.parquet", store_schema=False)


if __name__ == "__main__":
    main()
