#include <fmt/format.h>

#include <cctype>
#include <filesystem>

#include "api/export/export.h"
#include "base/log.h"
#include "data/cache/category_texts.h"
#include "data/formats/parquet_writer.h"

namespace lockstep::exports {
namespace {

// A layer's name can be any text.
std::string parquet_name(const std::string& table) {
  std::string name;
  for (const unsigned char letter : table) {
    const bool plain =
        std::isalnum(letter) != 0 || letter == '_' || letter == '-' || (letter == '.' && !name.empty());
    name += plain ? std::string(1, static_cast<char>(letter)) : fmt::format("%{:02X}", letter);
  }
  return name + ".parquet";
}

void write_table(const model_file::StoredTable& table, const data::cache::CategoryTexts* texts,
                 const std::string& path) {
  using data::formats::ParquetWriter;
  const std::vector<std::string> names =
      texts == nullptr ? std::vector<std::string>() : std::vector<std::string>{"column", "text"};
  storage::Replacement file(storage::real_files(), path);
  const std::unique_ptr<ParquetWriter> writer =
      ParquetWriter::create(file.draft(), {true, names, "row", table.width()});
  std::vector<ParquetWriter::Text> found;
  table.each_piece([&](std::span<const std::uint64_t> ids, std::span<float> rows) {
    found.assign(ids.size() * names.size(), std::nullopt);
    for (std::size_t i = 0; texts != nullptr && i < ids.size(); ++i) {
      if (const std::optional<data::values::CategoryText> known = texts->find(ids[i])) {
        found[2 * i] = known->column;
        found[2 * i + 1] = known->text;
      }
    }
    writer->add(ids, found, rows);
  });
  writer->finish();
  file.commit();
}

}  // namespace

void write_tables(const StoredModel& model, const std::string& category_texts, const std::string& folder,
                  Json& description) {
  const std::filesystem::path root = folder;
  std::optional<data::cache::CategoryTexts> texts;
  if (!category_texts.empty()) texts.emplace(category_texts);
  if (model.tables.empty()) log_line("warning: the model has no tables");
  for (std::size_t t = 0; t < model.tables.size(); ++t) {
    const std::string& name = model.graph->weights.tables[t].name;
    Json& entry = description.at("tables").at(name);
    const std::string file = std::filesystem::path(output::kTablesFolder) / parquet_name(name);
    storage::real_files().make_folders(root / output::kTablesFolder);
    write_table(model.tables[t], texts && !entry.at("columns").empty() ? &*texts : nullptr, root / file);
    entry["parquet"] = file;
  }
}

}  // namespace lockstep::exports
