#include "store/model_file/model_file.h"

#include <fmt/format.h>

#include <algorithm>
#include <deque>

#include "store/checkpoint/shard_check.h"
#include "store/checkpoint/shard_file.h"
#include "store/model_file/weight_files.h"

namespace lockstep::model_file {
namespace {

constexpr const char* kModelFormat = "model";
constexpr const char* kDescriptionKey = "lockstep.model";
constexpr std::size_t kMostModelFiles = 10'000;  // A reader maps them all.

// What one file of a model holds.
struct FilePlan {
  struct Rows {
    std::size_t table = 0;
    std::size_t count = 0;
    std::string ending;
  };

  std::vector<Rows> tables;
  std::vector<const Parameter*> parameters;
  std::uint64_t bytes = 0;

  std::vector<checkpoint::TensorHeader> headers(const WeightLayout& layout) const {
    std::vector<checkpoint::TensorHeader> all;
    all.reserve(2 * tables.size() + parameters.size());
    for (const Rows& rows : tables)
      all.push_back({fmt::format("{}.ids{}", layout.tables[rows.table].name, rows.ending),
                     checkpoint::ElementType::kU64,
                     {rows.count}});
    for (const Rows& rows : tables) {
      const TableSpec& table = layout.tables[rows.table];
      all.push_back({fmt::format("{}.rows{}", table.name, rows.ending),
                     checkpoint::ElementType::kF32,
                     {rows.count, table.width}});
    }
    for (const Parameter* parameter : parameters)
      all.push_back({parameter->name, checkpoint::ElementType::kF32, parameter->shape});
    return all;
  }
};

// Only a table is ever cut, and only if no file can hold it.
std::vector<FilePlan> plan_files(const StoredWeights& model, std::uint64_t largest) {
  std::vector<FilePlan> plans(1);
  const auto with_room_for = [&](std::uint64_t bytes) -> FilePlan& {
    if (plans.back().bytes > 0 && plans.back().bytes + bytes > largest) plans.emplace_back();
    plans.back().bytes += bytes;
    return plans.back();
  };
  for (std::size_t t = 0; t < model.tables.size(); ++t) {
    const std::size_t rows = model.tables[t].size();
    const std::size_t row_bytes = sizeof(std::uint64_t) + model.tables[t].width() * sizeof(float);
    const std::size_t most = std::max<std::size_t>(largest / row_bytes, 1);
    for (std::size_t piece = 0; piece == 0 || piece * most < rows; ++piece) {
      const std::size_t count = std::min(most, rows - piece * most);
      with_room_for(count * row_bytes)
          .tables.push_back({t, count, rows > most ? fmt::format(".{}", piece) : ""});
    }
  }
  for (const Parameter& parameter : model.layout.parameters)
    with_room_for(parameter.size * sizeof(float)).parameters.push_back(&parameter);
  return plans;
}

// Writes a model's files, one after the other.
class ModelWriter {
 public:
  ModelWriter(storage::Files& files, const StoredWeights& model) : files_(files), model_(model) {
    for (const StoredTable& table : model.tables) {
      id_readers_.emplace_back(table);
      row_readers_.emplace_back(table);
    }
  }

  NumberedFile write(const FilePlan& plan, const storage::Replacement& file,
                     const checkpoint::Metadata& metadata) {
    const std::vector<checkpoint::TensorHeader> headers = plan.headers(model_.layout);
    checkpoint::SafetensorsWriter writer(file.create(), headers, metadata);
    for (const FilePlan::Rows& rows : plan.tables) append(writer, rows, false);
    for (const FilePlan::Rows& rows : plan.tables) append(writer, rows, true);
    for (const Parameter* parameter : plan.parameters) append(writer, *parameter);
    return {headers, writer.finish()};
  }

 private:
  void append(checkpoint::SafetensorsWriter& writer, const FilePlan::Rows& rows, bool weights) {
    const StoredTable& table = model_.tables[rows.table];
    std::vector<std::uint64_t> ids;
    std::vector<float> values;
    for (std::size_t left = rows.count; left > 0; left -= ids.size()) {
      ids.resize(std::min(left, table.rows_at_once()));
      if (weights) {
        values.resize(ids.size() * table.width());
        row_readers_[rows.table].read(ids, values.data());
        writer.append(values.data(), values.size() * sizeof(float));
      } else {
        id_readers_[rows.table].read(ids, nullptr);
        writer.append(ids.data(), ids.size() * sizeof(std::uint64_t));
      }
    }
  }

  void append(checkpoint::SafetensorsWriter& writer, const Parameter& parameter) {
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

  storage::Files& files_;
  const StoredWeights& model_;
  std::vector<StoredTable::Reader> id_readers_;
  std::vector<StoredTable::Reader> row_readers_;
};

StoredTable read_table(storage::Files& files, const WeightFiles& stored, const TableSpec& table) {
  const std::vector<std::string> endings = stored.table_endings(table.name);
  const auto ids_name = [&](std::size_t part) { return fmt::format("{}.ids{}", table.name, endings[part]); };
  std::vector<StoredTable::Part> parts;
  parts.reserve(endings.size());
  for (const std::string& ending : endings) {
    const checkpoint::SafetensorsFile& file = stored.file_of(ids_name(parts.size()));
    const Array<std::uint64_t> ids = file.ids(ids_name(parts.size()));
    const Array<float> rows =
        file.floats(fmt::format("{}.rows{}", table.name, ending), {ids.size(), table.width});
    parts.push_back({ids, packed_matrix(rows.data(), ids.size(), table.width)});
  }
  return {files, table.width, std::move(parts), StoredTable::Cut::kById, [&](std::size_t part) {
            return stored.file_of(ids_name(part)).damaged(ids_name(part) + " does not ascend");
          }};
}

}  // namespace

Array<float> StoredWeights::dense() const {
  const auto flat = Array<float>::filled(layout.dense_size, 0);
  for (const auto& [first, values] : dense_runs) std::ranges::copy(values, flat.data() + first);
  return flat;
}

Array<float> values_of(const Parameter& parameter, std::span<const StoredWeights::DenseRun> runs) {
  auto run = std::prev(std::ranges::upper_bound(runs, parameter.offset, {}, &StoredWeights::DenseRun::first));
  if (const std::size_t skipped = parameter.offset - run->first;
      skipped + parameter.size <= run->values.size())
    return run->values.slice(skipped, parameter.size);
  const auto values = Array<float>::allocate(parameter.size);
  for (std::size_t done = 0; done < values.size(); ++run) {
    const std::size_t skipped = parameter.offset + done - run->first;
    const std::size_t count = std::min(values.size() - done, run->values.size() - skipped);
    std::copy_n(run->values.data() + skipped, count, values.data() + std::exchange(done, done + count));
  }
  return values;
}

bool holds_own_model(storage::Files& files, const std::string& folder) {
  const std::vector<std::string> paths = weight_paths(files, folder + "/" + kModelFile);
  const std::string mark = fmt::format(R"("lockstep.format":"{}")", kModelFormat);
  return !paths.empty() && files.head_of(paths[0]).value_or("").find(mark) != std::string::npos;
}

std::optional<std::string> find_model(storage::Files& files, const std::string& folder) {
  std::string path = fmt::format("{}{}{}", folder, folder.ends_with('/') ? "" : "/", kModelFile);
  if (files.exists(path)) return path;
  return files.exists(path + kIndexEnding) ? std::optional(path + kIndexEnding) : std::nullopt;
}

const std::string& description_of(const WeightFiles& stored) {
  const std::string* first = nullptr;
  for (const checkpoint::SafetensorsFile& file : stored.all()) {
    file.expect_format(kModelFormat, kModelVersion);
    if (first == nullptr) first = &file.metadata(kDescriptionKey);
    if (file.metadata(kDescriptionKey) != *first) throw file.damaged("it is a part of another model");
  }
  return stored.all()[0].metadata(kDescriptionKey);
}

StoredWeights weights_of(storage::Files& files, const WeightFiles& stored, const WeightLayout& layout) {
  StoredWeights model{.description = description_of(stored), .layout = layout, .is_mapped = true};
  for (const Parameter& parameter : layout.parameters) {
    model.dense_runs.push_back(
        {parameter.offset, stored.file_of(parameter.name).floats(parameter.name, parameter.shape)});
  }
  for (const TableSpec& table : layout.tables) model.tables.push_back(read_table(files, stored, table));
  return model;
}

StoredWeights weights_of(storage::Files& files, const checkpoint::Checkpoint& checkpoint,
                         const WeightLayout& layout) {
  StoredWeights model{.description = checkpoint.model, .layout = layout, .is_mapped = true};
  const std::vector<checkpoint::ShardFile> shards = open_checked_shards(files, checkpoint, layout);
  const auto mappings = std::make_shared<const std::vector<checkpoint::ShardFile>>(shards);
  for (const auto& [first, planes] : checkpoint::dense_in_order(shards)) {
    model.dense_runs.push_back(
        {first, Array<float>({mappings, const_cast<float*>(planes.data), planes.width * sizeof(float)})});
  }
  for (const TableSpec& table : layout.tables) {
    std::vector<StoredTable::Part> parts;
    parts.reserve(shards.size());
    for (const checkpoint::ShardFile& shard : shards) {
      const checkpoint::ShardFile::Rows rows = shard.table(table);
      parts.push_back({rows.ids, rows.values});
    }
    model.tables.emplace_back(
        files, table.width, std::move(parts), StoredTable::Cut::kBySlot,
        [&](std::size_t part) { return shards[part].damaged(table.name + ".ids does not ascend"); });
  }
  return model;
}

std::vector<checkpoint::ShardFile> open_checked_shards(storage::Files& files,
                                                       const checkpoint::Checkpoint& checkpoint,
                                                       const WeightLayout& layout) {
  checkpoint::check_shards(files, checkpoint.folder, checkpoint.shards);
  std::vector<checkpoint::ShardFile> shards = checkpoint::open_shard_files(files, checkpoint.folder, layout);
  if (shards.size() != checkpoint.shards.size())
    throw shards[0].damaged("its number of shards is not the manifest's");
  return shards;
}

std::string write_model_file(storage::Files& files, const StoredWeights& model, const std::string& path,
                             std::uint64_t largest, std::optional<storage::FileAccess> access) {
  const std::vector<FilePlan> plans = plan_files(model, largest);
  if (plans.size() > kMostModelFiles) {
    throw bad_input({},
                    fmt::format("the model would be split into {} files, and the limit is {}", plans.size(),
                                kMostModelFiles),
                    "allow larger files");
  }
  const bool whole = plans.size() == 1;
  checkpoint::Metadata metadata{{checkpoint::kChecksumKey, ""},
                                {"lockstep.format", kModelFormat},
                                {"lockstep.version", std::to_string(kModelVersion)},
                                {kDescriptionKey, model.description}};
  if (model.description.empty())
    metadata = {{checkpoint::kChecksumKey, ""}, {"lockstep.format", "hf"}, {"format", "pt"}};
  std::vector<std::string> old = weight_paths(files, path);
  if (!old.empty()) access = files.access_of(old[0]);

  ModelWriter writer(files, model);
  std::deque<storage::Replacement> written;
  std::vector<NumberedFile> parts;
  parts.reserve(plans.size());
  for (const FilePlan& plan : plans) {
    written.emplace_back(files, whole ? path : numbered_path(path, parts.size(), plans.size()), access);
    parts.push_back(writer.write(plan, written.back(), metadata));
  }
  if (!whole) {
    const std::string index = index_text(path, parts);
    written.emplace_back(files, path + kIndexEnding, access).create()->append(index.data(), index.size());
  }
  // An old index goes first and the new one comes last, so that none ever lists a mix of two models.
  for (; !old.empty(); old.pop_back()) {
    if (!whole || old.back() != path) files.remove(old.back());
  }
  for (storage::Replacement& file : written) file.commit();
  return whole ? path : path + kIndexEnding;
}

}  // namespace lockstep::model_file
