#include "store/model_file/model_file.h"

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <deque>

#include "store/checkpoint/shard_check.h"
#include "store/checkpoint/shard_file.h"
#include "store/model_file/model_tensors.h"
#include "store/model_file/weight_files.h"

namespace lockstep::model_file {
namespace {

constexpr const char* kModelFormat = "model";
constexpr std::size_t kMostModelFiles = 10'000;  // A reader maps them all.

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
    const std::size_t row_bytes = bytes_of_row(model.row_type, model.tables[t].width());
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

Hash128 digest_of_weights(const StoredWeights& model) {
  Hasher ids;
  Hasher values;
  for (const Parameter& parameter : model.layout.parameters)
    values.add(values_of(parameter, model.dense_runs).bytes().text());
  for (const StoredTable& table : model.tables) {
    RowPacker packer(type_of_table(model.row_type, table.width()), table.width());
    ids.add(fmt::format("{} ", table.size()));
    table.each_piece([&](std::span<const std::uint64_t> piece, std::span<float> rows) {
      packer.round(rows);
      ids.add(piece.data(), piece.size_bytes());
      values.add(rows.data(), rows.size_bytes());
    });
  }
  const std::array both{ids.digest(), values.digest()};
  return hash128(both.data(), sizeof both);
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
    file.expect_format(kModelFormat, kPackedModelVersion);
    if (first == nullptr) first = &file.metadata(kDescriptionKey);
    if (file.metadata(kDescriptionKey) != *first) throw file.damaged("it is a part of another model");
  }
  return stored.all()[0].metadata(kDescriptionKey);
}

StoredWeights weights_of(storage::Files& files, const WeightFiles& stored, const WeightLayout& layout) {
  StoredWeights model{.description = description_of(stored),
                      .layout = layout,
                      .is_mapped = true,
                      .row_type = row_type_of(stored)};
  for (const Parameter& parameter : layout.parameters) {
    model.dense_runs.push_back(
        {parameter.offset, stored.file_of(parameter.name).floats(parameter.name, parameter.shape)});
  }
  for (const TableSpec& table : layout.tables)
    model.tables.push_back(read_table(files, stored, table, model.row_type));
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
      parts.push_back({rows.ids,
                       {RowType::kF32, reinterpret_cast<const std::byte*>(rows.values.data),
                        rows.values.stride * sizeof(float)}});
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
  if (model.row_type != RowType::kF32) {
    metadata["lockstep.version"] = std::to_string(kPackedModelVersion);
    metadata[kRowTypeKey] = name_of(model.row_type);
  }
  if (model.description.empty())
    metadata = {{checkpoint::kChecksumKey, ""}, {"lockstep.format", "hf"}, {"format", "pt"}};
  std::vector<std::string> old = weight_paths(files, path);
  if (!old.empty()) access = files.access_of(old[0]);

  TensorWriter writer(files, model);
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
