#include "job/init/initial_source.h"

#include <fmt/format.h>

#include <algorithm>
#include <filesystem>

#include "base/text.h"
#include "job/batch_schedule.h"
#include "job/early_stop.h"
#include "job/hub/hub_model.h"
#include "job/stored_model.h"
#include "store/checkpoint/shard_file.h"
#include "store/model_file/model_tensors.h"
#include "store/model_file/weight_files.h"

namespace lockstep::init {
namespace {

// Calls visit(first, count) in order.
template <class Visit>
void in_runs_of_rows(std::size_t rows, std::size_t width, const Visit& visit) {
  const std::size_t most = ceil_div(std::size_t{1} << 20, width + 2);
  for (std::size_t first = 0; first < rows; first += most) visit(first, std::min(most, rows - first));
}

class CheckpointSource final : public InitialWeights::Source {
 public:
  CheckpointSource(storage::Files& files, const checkpoint::Checkpoint& checkpoint) : files_(files) {
    ModelSpec& earlier = spec.emplace(ModelSpec::from_json(checkpoint.model, {checkpoint.folder}));
    layout_ = earlier.graph(0)->weights;
    shards_ = model_file::open_checked_shards(files, checkpoint, layout_);
    dense_ = checkpoint::dense_in_order(shards_);
    digest = checkpoint.fingerprint;
    const Job job = parse_stored_job(checkpoint.job, checkpoint.folder);
    earlier.batch = job.train.batch;
    const WarmStart before = earlier.warm_start.value_or(WarmStart());
    state = {!job.groups.empty(), job.optimizer, job.table_optimizer,
             before.dense_updates + checkpoint.progress.updates,
             before.table_updates + checkpoint.progress.updates};
    for (const Parameter& parameter : layout_.parameters) shapes[parameter.name] = parameter.shape;
    for (const TableSpec& table : layout_.tables) widths[table.name] = table.width;
  }

  void read_dense(const std::string& name, std::size_t plane, std::size_t first,
                  std::span<float> values) const override {
    first += std::ranges::find(layout_.parameters, name, &Parameter::name)->offset;
    for (const checkpoint::ShardFile::Dense& piece : dense_) {
      if (plane >= piece.planes.rows) throw shards_[0].damaged("its dense state does not fit the optimizer");
      const std::size_t begin = std::max(first, piece.first);
      const std::size_t end = std::min(first + values.size(), piece.first + piece.planes.width);
      if (begin < end) piece.read(files_, plane, begin, values.subspan(begin - first, end - begin));
    }
  }

  void read_rows(const std::string& table, const tables::SlotSet& slots,
                 const TakeRows& take) const override {
    for (const checkpoint::ShardFile& shard : shards_) {
      if ((shard.slots() & slots).none()) continue;
      const checkpoint::ShardFile::Rows rows = shard.table(table_named(table));
      in_runs_of_rows(rows.ids.size(), rows.values.width, [&](std::size_t first, std::size_t count) {
        take(rows.piece(first, count));
        files_.page_out(shard.file().bytes());
      });
    }
  }

  void read_waiting(const std::string& table, const tables::SlotSet& slots,
                    const TakeRows& take) const override {
    for (const checkpoint::ShardFile& shard : shards_) {
      if ((shard.slots() & slots).any()) take(shard.waiting(table_named(table)));
    }
  }

 private:
  const TableSpec& table_named(const std::string& name) const {
    return *std::ranges::find(layout_.tables, name, &TableSpec::name);
  }

  storage::Files& files_;
  WeightLayout layout_;
  std::vector<checkpoint::ShardFile> shards_;
  std::vector<checkpoint::ShardFile::Dense> dense_;
};

class SafetensorsSource final : public InitialWeights::Source {
 public:
  SafetensorsSource(storage::Files& files, const std::string& path) : path_(path), stored_(files, path) {
    spec = spec_of(stored_);
    for (const checkpoint::SafetensorsFile& file : stored_.all()) digest += file.checksum();
    if (spec && model_file::row_type_of(stored_) != model_file::RowType::kF32) {
      packed_ = model_file::weights_of(files, stored_, spec->graph(0)->weights);
      for (const Parameter& parameter : packed_->layout.parameters) shapes[parameter.name] = parameter.shape;
      for (const TableSpec& table : packed_->layout.tables) widths[table.name] = table.width;
      return;
    }
    for (const std::string& name : stored_.names()) shapes[name] = stored_.file_of(name).shape(name);
    for (const std::string& name : stored_.names()) {
      for (const std::string_view ending : {".ids", ".ids.0"}) {
        if (name.ends_with(ending)) add_table(name.substr(0, name.size() - ending.size()));
      }
    }
  }

  void read_dense(const std::string& name, std::size_t /*plane*/, std::size_t first,
                  std::span<float> values) const override {
    stored_.file_of(name).read_floats(name, first, values);
  }

  void read_rows(const std::string& table, const tables::SlotSet& /*slots*/,
                 const TakeRows& take) const override {
    for (std::size_t t = 0; packed_ && t < packed_->tables.size(); ++t) {
      if (packed_->layout.tables[t].name != table) continue;
      return packed_->tables[t].each_piece([&](std::span<const std::uint64_t> ids, std::span<float> rows) {
        take({Array<std::uint64_t>::copy_of(ids), Array<float>::copy_of(rows)});
      });
    }
    const std::size_t width = widths.at(table);
    read_ids(table, [&](const std::string& ending, std::size_t first, const Array<std::uint64_t>& ids) {
      const std::string name = fmt::format("{}.rows{}", table, ending);
      const auto values = Array<float>::allocate(ids.size() * width);
      stored_.file_of(name).read_floats(name, first * width, values.span());
      take({ids, values});
    });
  }

 private:
  // Calls visit(the tensor's ending, first, ids) in order.
  template <class Visit>
  void read_ids(const std::string& table, const Visit& visit) const {
    for (const std::string& ending : stored_.table_endings(table)) {
      const std::string name = fmt::format("{}.ids{}", table, ending);
      const checkpoint::SafetensorsFile& file = stored_.file_of(name);
      in_runs_of_rows(file.shape(name)[0], widths.at(table), [&](std::size_t first, std::size_t count) {
        const auto ids = Array<std::uint64_t>::allocate(count);
        file.read_ids(name, first, ids.span());
        visit(ending, first, ids);
      });
    }
  }

  void add_table(const std::string& table) {
    for (const std::string& ending : stored_.table_endings(table)) {
      const auto ids = shapes.extract(fmt::format("{}.ids{}", table, ending));
      const auto rows = shapes.extract(fmt::format("{}.rows{}", table, ending));
      if (!ids || !rows || ids.mapped().size() != 1 || rows.mapped().size() != 2 ||
          ids.mapped()[0] != rows.mapped()[0] ||
          widths.emplace(table, rows.mapped()[1]).first->second != rows.mapped()[1])
        throw bad_input(
            {path_},
            fmt::format("the table {} needs NAME.ids of shape [rows], and NAME.rows of shape [rows, dim]",
                        quoted_text(table)));
      stored_.file_of(rows.key()).read_floats(rows.key(), 0, {});
    }
    refuse_repeats(table);
  }

  // Ids that ascend are checked without being kept.
  void refuse_repeats(const std::string& table) const {
    std::optional<std::uint64_t> last;
    bool ascend = true;
    read_ids(table, [&](const std::string& /*ending*/, std::size_t /*first*/,
                        const Array<std::uint64_t>& ids) {
      ascend = ascend && last < ids[0] && std::ranges::adjacent_find(ids, std::greater_equal()) == ids.end();
      last = ids.span().back();
    });
    if (ascend) return;
    std::vector<std::uint64_t> all;
    read_ids(table, [&](const std::string& /*ending*/, std::size_t /*first*/,
                        const Array<std::uint64_t>& ids) { all.insert(all.end(), ids.begin(), ids.end()); });
    std::ranges::sort(all);
    if (const auto twice = std::ranges::adjacent_find(all); twice != all.end())
      throw bad_input({path_}, fmt::format("the table {} has the id {} twice", quoted_text(table), *twice));
  }

  std::string path_;
  model_file::WeightFiles stored_;
  std::optional<model_file::StoredWeights> packed_;  // Of an export whose rows are not f32.
};

class HubSource final : public InitialWeights::Source {
 public:
  HubSource(storage::Files& files, const std::string& folder) : model_(files, folder) {
    spec = model_.spec();
    digest = model_.digest();
    for (const Parameter& parameter : model_.layout().parameters) shapes[parameter.name] = parameter.shape;
  }

  void read_dense(const std::string& name, std::size_t /*plane*/, std::size_t first,
                  std::span<float> values) const override {
    model_.read(name, first, values);
  }
  void read_rows(const std::string& table, const tables::SlotSet& /*slots*/,
                 const TakeRows& /*take*/) const override {
    throw failure("a language model has no table " + quoted_text(table));
  }

 private:
  hub::HubModel model_;
};

// The one that the folder's model was made of, if it is still there.
std::optional<checkpoint::Checkpoint> checkpoint_of_model(storage::Files& files, const std::string& run) {
  const checkpoint::CheckpointDir checkpoints(files, run);
  const std::vector<std::uint64_t> steps = checkpoints.steps();
  if (steps.empty()) return std::nullopt;
  const checkpoint::Checkpoint last = checkpoints.read(steps.back());
  const Job job = parse_stored_job(last.job, last.folder);
  if (last.sample_count > 0 && !may_have_ended_at(job, last)) return std::nullopt;
  return chosen_checkpoint(job.train, checkpoints, last);
}

// RUN/checkpoints/step-N
checkpoint::Checkpoint checkpoint_in(storage::Files& files, const std::string& path) {
  const std::filesystem::path folder = (std::filesystem::path(path) / "").parent_path();
  const checkpoint::CheckpointDir checkpoints(files, folder.parent_path().parent_path());
  for (const std::uint64_t step : checkpoints.steps()) {
    if (checkpoints.folder(step) == folder) return checkpoints.read(step);
  }
  throw bad_input({path}, "a checkpoint must lie in a folder named checkpoints/step-N");
}

}  // namespace

std::unique_ptr<const InitialWeights::Source> InitialWeights::Source::open(storage::Files& files,
                                                                           const std::string& path,
                                                                           const Origin& where) {
  if (!files.exists(path))
    throw bad_input(where, fmt::format("model.init names {}, which does not exist", path),
                    "for a model on Hugging Face, download its folder first");
  if (!files.is_folder(path)) return std::make_unique<SafetensorsSource>(files, path);
  if (hub::is_hub_folder(files, path)) return std::make_unique<HubSource>(files, path);
  if (files.exists(path + "/manifest.json"))
    return std::make_unique<CheckpointSource>(files, checkpoint_in(files, path));
  const std::optional<std::string> model = model_file::find_model(files, path);
  if (!model) {
    throw bad_input(where, fmt::format("model.init names {}, which has no {}", path, model_file::kModelFile),
                    "finish that run, or name one of its checkpoints/step-N");
  }
  if (const std::optional<checkpoint::Checkpoint> checkpoint = checkpoint_of_model(files, path))
    return std::make_unique<CheckpointSource>(files, *checkpoint);
  return std::make_unique<SafetensorsSource>(files, *model);
}

}  // namespace lockstep::init
