#include "store/model_file/model_tensors.h"

#include <fmt/format.h>

#include <algorithm>
#include <functional>

namespace lockstep::model_file {
namespace {

constexpr std::size_t kContents = 3;

struct TableTensors {
  TableTensors(const TableSpec& table, RowType model, std::size_t count, const std::string& ending)
      : type(type_of_table(model, table.width)),
        ids{fmt::format("{}.ids{}", table.name, ending), checkpoint::ElementType::kU64, {count}},
        scales{fmt::format("{}.scales{}", table.name, ending), checkpoint::ElementType::kF32, {count}},
        rows{fmt::format("{}.rows{}", table.name, ending), element_type_of(type), {count, table.width}} {}

  RowType type;
  checkpoint::TensorHeader ids;
  checkpoint::TensorHeader scales;  // Only int8 has them.
  checkpoint::TensorHeader rows;
};

std::size_t element_size(const checkpoint::TensorHeader& tensor) {
  return checkpoint::TensorHeader{"", tensor.type}.bytes();
}

}  // namespace

std::size_t bytes_of_row(RowType model, std::size_t width) {
  const TableTensors one({.width = width}, model, 1, "");
  return one.ids.bytes() + one.rows.bytes() + (one.type == RowType::kInt8 ? one.scales.bytes() : 0);
}

RowType row_type_of(const WeightFiles& stored) {
  const checkpoint::SafetensorsFile& file = stored.all()[0];
  return file.has_metadata(kRowTypeKey) ? row_type_named(file.metadata(kRowTypeKey), {file.path()})
                                        : RowType::kF32;
}

StoredTable read_table(storage::Files& files, const WeightFiles& stored, const TableSpec& table,
                       RowType model) {
  const std::vector<std::string> endings = stored.table_endings(table.name);
  const auto ids_name = [&](std::size_t part) { return fmt::format("{}.ids{}", table.name, endings[part]); };
  std::vector<StoredTable::Part> parts;
  parts.reserve(endings.size());
  for (const std::string& ending : endings) {
    const checkpoint::SafetensorsFile& file = stored.file_of(ids_name(parts.size()));
    const Array<std::uint64_t> ids = file.ids(ids_name(parts.size()));
    const TableTensors tensors(table, model, ids.size(), ending);
    parts.push_back(
        {ids,
         {tensors.type, file.data(tensors.rows).data(), table.width * element_size(tensors.rows),
          tensors.type == RowType::kInt8 ? Array<float>(file.data(tensors.scales)).data() : nullptr}});
  }
  return {files, table.width, std::move(parts), StoredTable::Cut::kById, [&](std::size_t part) {
            return stored.file_of(ids_name(part)).damaged(ids_name(part) + " does not ascend");
          }};
}

TensorWriter::TensorWriter(storage::Files& files, const StoredWeights& model) : files_(files), model_(model) {
  for (std::size_t at = 0; at < model.tables.size() * kContents; ++at)
    readers_.emplace_back(model.tables[at / kContents]);
}

NumberedFile TensorWriter::write(const FilePlan& plan, const storage::Replacement& file,
                                 const checkpoint::Metadata& metadata) {
  using Writer = checkpoint::SafetensorsWriter;
  std::vector<std::pair<checkpoint::TensorHeader, std::function<void(Writer&)>>> tensors;
  for (const FilePlan::Rows& rows : plan.tables) {
    const TableTensors headers(model_.layout.tables[rows.table], model_.row_type, rows.count, rows.ending);
    tensors.emplace_back(headers.ids, [&](Writer& writer) { append(writer, rows, Content::kIds); });
    if (headers.type == RowType::kInt8)
      tensors.emplace_back(headers.scales, [&](Writer& writer) { append(writer, rows, Content::kScales); });
    tensors.emplace_back(headers.rows, [&](Writer& writer) { append(writer, rows, Content::kRows); });
  }
  for (const Parameter* parameter : plan.parameters) {
    tensors.emplace_back(
        checkpoint::TensorHeader{parameter->name, checkpoint::ElementType::kF32, parameter->shape},
        [this, parameter](Writer& writer) { append(writer, *parameter); });
  }
  for (const auto& list : plan.id_lists) {
    tensors.emplace_back(
        checkpoint::TensorHeader{list.first, checkpoint::ElementType::kU64, {list.second.size()}},
        [&](Writer& writer) { writer.append(list.second.data(), list.second.size_bytes()); });
  }
  // The largest elements come first, so that all are aligned.
  std::ranges::stable_sort(tensors, std::greater(),
                           [](const auto& tensor) { return element_size(tensor.first); });

  std::vector<checkpoint::TensorHeader> headers;
  headers.reserve(tensors.size());
  for (const auto& [header, add] : tensors) headers.push_back(header);
  Writer writer(file.create(), headers, metadata);
  for (const auto& [header, add] : tensors) add(writer);
  return {headers, writer.finish()};
}

void TensorWriter::append(checkpoint::SafetensorsWriter& writer, const FilePlan::Rows& rows,
                          Content content) {
  const StoredTable& table = model_.tables[rows.table];
  RowPacker packer(type_of_table(model_.row_type, table.width()), table.width());
  std::vector<std::uint64_t> ids;
  std::vector<float> values;
  for (std::size_t done = 0; done < rows.count; done += ids.size()) {
    ids.resize(std::min(rows.count - done, table.rows_at_once()));
    if (content != Content::kIds) values.resize(ids.size() * table.width());
    if (rows.chosen == nullptr) {
      readers_[rows.table * kContents + static_cast<std::size_t>(content)].read(
          ids, values.empty() ? nullptr : values.data());
    } else {
      std::copy_n(rows.chosen + done, ids.size(), ids.begin());
      if (!values.empty()) table.read(ids, values.data());
    }
    packer.pack(values);
    const std::span<const std::byte> bytes = content == Content::kIds      ? std::as_bytes(std::span(ids))
                                             : content == Content::kScales ? std::as_bytes(packer.scales())
                                                                           : packer.elements();
    writer.append(bytes.data(), bytes.size());
  }
}

void TensorWriter::append(checkpoint::SafetensorsWriter& writer, const Parameter& parameter) {
  constexpr std::size_t kFloatsAtOnce = std::size_t{1} << 20;
  for (const auto& [first, values] : model_.dense_runs) {
    const std::size_t end = std::min(first + values.size(), parameter.offset + parameter.size);
    for (std::size_t at = std::max(first, parameter.offset); at < end; at += kFloatsAtOnce) {
      const Array<float> piece = values.slice(at - first, std::min(kFloatsAtOnce, end - at));
      writer.append(piece.data(), piece.bytes().size());
      if (model_.is_mapped) checkpoint::page_out_behind(files_, values.data(), piece.begin(), piece.end());
    }
  }
}

}  // namespace lockstep::model_file
