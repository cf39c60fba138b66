#include "job/init/initial_weights.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>

#include "base/text.h"
#include "devices/thread_pool.h"
#include "job/batch_ids.h"
#include "job/init/initial_source.h"
#include "store/gradient.h"
#include "store/shard.h"

namespace lockstep::init {
namespace {

using Shapes = std::map<std::string, std::vector<std::size_t>>;

// A table goes by the name and the shape of one of its rows.
Shapes with_tables(Shapes shapes, const std::map<std::string, std::size_t>& widths) {
  for (const auto& [name, width] : widths) shapes[name + ".rows"] = {width};
  return shapes;
}

Shapes shapes_of(const WeightLayout& layout) {
  Shapes shapes;
  for (const Parameter& parameter : layout.parameters) shapes[parameter.name] = parameter.shape;
  std::map<std::string, std::size_t> widths;
  for (const TableSpec& table : layout.tables) widths[table.name] = table.width;
  return with_tables(std::move(shapes), widths);
}

std::vector<std::string> only_in(const Shapes& one, const Shapes& other) {
  std::vector<std::string> names;
  for (const auto& [name, shape] : one) {
    if (!other.contains(name)) names.push_back(quoted_text(name));
  }
  return names;
}

std::string some_of(const std::vector<std::string>& names) {
  constexpr std::size_t kMostNamed = 6;
  const std::size_t named = std::min(names.size(), kMostNamed);
  return fmt::format("{}{}", fmt::join(std::span(names).first(named), ", "),
                     named < names.size() ? fmt::format(" and {} more", names.size() - named) : "");
}

bool keeps_the_same_state(const optimizers::OptimizerSettings& one,
                          const optimizers::OptimizerSettings& other, optimizers::WeightKind kind) {
  return optimizers::Optimizer(one, kind, 1).rule() == optimizers::Optimizer(other, kind, 1).rule();
}

// `values` are a parameter's from its element `first` on.
void overwrite_moved(const InitialWeights::Source& source, const std::string& name,
                     const ColumnChanges::Parameter& moved, std::size_t plane, std::size_t first,
                     std::span<float> values) {
  std::vector<float> earlier(moved.earlier_rows * moved.earlier_columns);
  if (!earlier.empty()) source.read_dense(name, plane, 0, earlier);
  for (std::size_t at = 0; at < values.size(); ++at) {
    const std::size_t row = moved.rows[(first + at) / moved.columns.size()];
    const std::size_t column = moved.columns[(first + at) % moved.columns.size()];
    if (row != ColumnChanges::kNone && column != ColumnChanges::kNone) {
      values[at] = earlier[row * moved.earlier_columns + column];
    } else if (moved.starts_at_zero) {
      values[at] = 0;
    }
  }
}

void overwrite(const InitialWeights::Source& source, const ColumnChanges& changes, const WeightLayout& layout,
               const DensePiece& piece, std::size_t planes, std::size_t carried_planes) {
  const std::size_t size = piece.values.size() / planes;
  for (const Parameter& parameter : layout.parameters) {
    const std::size_t begin = std::max<std::size_t>(piece.first, parameter.offset);
    const std::size_t end = std::min<std::size_t>(piece.first + size, parameter.offset + parameter.size);
    if (begin >= end) continue;
    const bool is_offered = source.shapes.contains(parameter.name);
    if (const auto moved = changes.parameters.find(parameter.name);
        moved != changes.parameters.end() && (is_offered || moved->second.earlier_rows == 0)) {
      for (std::size_t plane = 0; plane < carried_planes; ++plane)
        overwrite_moved(source, parameter.name, moved->second, plane, begin - parameter.offset,
                        piece.values.span().subspan(plane * size + begin - piece.first, end - begin));
      continue;
    }
    if (!is_offered) continue;
    for (std::size_t plane = 0; plane < carried_planes; ++plane) {
      parallel_blocks(end - begin, tables::Placement::kStripFloats, [&](std::size_t first, std::size_t last) {
        source.read_dense(
            parameter.name, plane, begin + first - parameter.offset,
            piece.values.span().subspan(plane * size + begin + first - piece.first, last - first));
      });
    }
  }
}

// Keeps the first `kept` floats of each row, and pads it to `stride` with the zeros that a state starts from.
TableRows restrided(TableRows rows, std::size_t kept, std::size_t stride) {
  if (rows.ids.empty()) return rows;
  const std::size_t stored = rows.values.size() / rows.ids.size();
  if (stored < kept) throw failure("the rows of model.init do not fit its optimizer");
  const auto values = Array<float>::filled(rows.ids.size() * stride, 0);
  for (std::size_t r = 0; r < rows.ids.size(); ++r)
    std::copy_n(&rows.values[r * stored], kept, &values[r * stride]);
  rows.values = values;
  return rows;
}

// Hands over the rows that remain, one at a time. `width` floats of each are weights.
void move_buckets(const ColumnChanges::Buckets& moved, const TableRows& rows, std::size_t width,
                  const InitialWeights::Source::TakeRows& take) {
  for (std::size_t r = 0; r < rows.ids.size(); ++r) {
    const std::size_t feature = moved.features.at(rows.ids[r] / kBucketsOfANumber);
    if (feature == ColumnChanges::kNone) continue;
    const auto part_of = [&]<class T>(const Array<T>& all) {
      const std::size_t each = all.size() / rows.ids.size();
      return Array<T>::copy_of(all.span().subspan(r * each, each));
    };
    const TableRows row{
        Array<std::uint64_t>::filled(1, feature * kBucketsOfANumber + rows.ids[r] % kBucketsOfANumber),
        part_of(rows.values), part_of(rows.counts), part_of(rows.ages)};
    for (float& weight : row.values.span().first(width)) weight *= moved.factor;
    take(row);
  }
}

std::vector<std::string> warnings_of(const ColumnChanges& changes, bool is_custom_model) {
  const auto quoted = [](std::vector<std::string> names) {
    for (std::string& name : names) name = quoted_text(name);
    return some_of(names);
  };
  std::vector<std::string> all;
  if (!changes.added.empty())
    all.push_back(fmt::format("this model reads {}, which model.init did not", quoted(changes.added)));
  if (!changes.dropped.empty())
    all.push_back(fmt::format("this model no longer reads {}", quoted(changes.dropped)));
  if (!changes.added.empty() && !changes.pooling_layers.empty() && is_custom_model)
    all.push_back(fmt::format("a new column may change the first predictions through {}",
                              quoted(changes.pooling_layers)));
  return all;
}

}  // namespace

InitialWeights::InitialWeights(storage::Files& files, const Job& job)
    : job_(job),
      source_(Source::open(files, job.model.start().value_or(""), job.origin_of(job.model.start_key()))) {}
InitialWeights::~InitialWeights() = default;

const std::optional<ModelSpec>& InitialWeights::spec() const { return source_->spec; }

void InitialWeights::drop_known_ids(std::vector<std::unordered_set<std::uint64_t>>& sets) const {
  std::unordered_set<std::uint64_t> unknown;
  for (const auto& ids : sets) unknown.insert(ids.begin(), ids.end());
  for (const auto& [table, width] : source_->widths) {
    source_->read_rows(table, tables::SlotSet().set(), [&](const TableRows& rows) {
      for (const std::uint64_t id : rows.ids) unknown.erase(id);
    });
  }
  for (auto& ids : sets) std::erase_if(ids, [&](std::uint64_t id) { return !unknown.contains(id); });
}

ColumnChanges InitialWeights::column_changes(const ModelSpec& model) const {
  if (!source_->spec || job_.model.program) return {};
  return {*source_->spec, model, job_.origin_of(job_.model.start_key())};
}

WarmStart InitialWeights::fit(const ModelSpec& model, const WeightLayout& layout,
                              std::vector<std::string>& warnings) const {
  const Origin where = job_.origin_of(job_.model.start_key());
  const ColumnChanges changes = column_changes(model);
  const Shapes wanted = shapes_of(layout);
  const Shapes offered = with_tables(source_->shapes, source_->widths);
  for (const auto& [name, shape] : wanted) {
    const auto found = offered.find(name);
    if (found == offered.end() || found->second == shape || changes.parameters.contains(name)) continue;
    throw bad_input(where,
                    fmt::format("{} has the shape {} in model.init, and {} in this model", quoted_text(name),
                                found->second, shape),
                    "give [model] the same sizes as it had there");
  }
  for (const Parameter& parameter : layout.parameters) {
    if (source_->shapes.contains(parameter.name))
      source_->read_dense(parameter.name, 0, 0, {});  // For its type.
  }
  const std::vector<std::string> fresh = only_in(wanted, offered);
  const std::vector<std::string> unused = only_in(offered, wanted);
  if (job_.model.program && !fresh.empty()) {
    throw bad_input(where, fmt::format("{} lacks the program's {}", job_.model.start_key(), some_of(fresh)),
                    "load the weights in PyTorch, and export the program again");
  }
  if (fresh.size() == wanted.size()) {
    throw bad_input(where,
                    fmt::format("model.init has none of this model's weights, which are {}; it has {}",
                                some_of(fresh), unused.empty() ? "no tensor" : some_of(unused)),
                    "use the same model.kind, or the same names for the layers");
  }
  const auto warn = [&](const std::string& text) { warnings.push_back(where.text() + ": " + text); };
  std::ranges::for_each(warnings_of(changes, is_custom(job_.model.kind)), warn);
  if (!fresh.empty()) warn(fmt::format("model.init lacks {}, which will start afresh", some_of(fresh)));
  if (!unused.empty()) warn(fmt::format("this model has no use for {} of model.init", some_of(unused)));

  WarmStart warm_start{source_->digest};
  const std::optional<Source::State>& state = source_->state;
  if (!state) return warm_start;
  if (state->has_groups || !job_.groups.empty()) {
    warn("with optimizer groups in either job, the optimizers' state starts afresh");
    return warm_start;
  }
  const auto carried = [&](const optimizers::OptimizerSettings& was, const optimizers::OptimizerSettings& now,
                           optimizers::WeightKind kind) {
    const bool same = keeps_the_same_state(was, now, kind);
    if (!same && (kind == optimizers::WeightKind::kDense || !layout.tables.empty())) {
      warn(fmt::format(
          "the state of {} for the {} is not one that this job's {} can go on from, so it starts afresh",
          was.kind, kind == optimizers::WeightKind::kDense ? "dense weights" : "tables", now.kind));
    }
    return same;
  };
  if (carried(state->dense_optimizer, job_.optimizer, optimizers::WeightKind::kDense))
    warm_start.dense_updates = state->dense_updates;
  if (carried(state->table_optimizer, job_.table_optimizer, optimizers::WeightKind::kTable))
    warm_start.table_updates = state->table_updates;
  return warm_start;
}

void InitialWeights::load(Shard& shard, const tables::SlotSet& slots, const ModelSpec& model) const {
  const WarmStart warm_start = model.warm_start.value_or(WarmStart());
  if (source_->digest != warm_start.digest) {
    throw bad_input({job_.model.start().value_or("")},
                    fmt::format("{} has changed since the job began", job_.model.start_key()),
                    "put it back, or start the job anew");
  }
  const WeightLayout& layout = shard.setup().layout;
  const ColumnChanges changes = column_changes(model);
  shard.seed(slots, [&](const DensePiece& piece) {
    overwrite(*source_, changes, layout, piece, shard.dense_planes(),
              warm_start.dense_updates > 0 ? shard.dense_planes() : 1);
  });

  const std::shared_ptr<Kernels> host = cpu_kernels();
  for (std::size_t t = 0; t < layout.tables.size(); ++t) {
    const TableSpec& table = layout.tables[t];
    if (!source_->widths.contains(table.name)) continue;
    const std::size_t stride = shard.row_floats(t);
    const Source::TakeRows add_waiting = [&](const TableRows& waiting) {
      shard.add_waiting(t, rows_in(*host, waiting, slots));
    };
    const Source::TakeRows add_rows = [&](const TableRows& rows) {
      // As a task, it counts as progress.
      parallel_for(1, [&](std::size_t /*only*/) {
        shard.add_rows(t, restrided(rows_in(*host, rows, slots),
                                    warm_start.table_updates > 0 ? stride : table.width, stride));
      });
    };
    if (const auto moved = changes.tables.find(table.name); moved != changes.tables.end()) {
      const tables::SlotSet all = tables::SlotSet().set();
      source_->read_waiting(
          table.name, all, [&](const TableRows& rows) { move_buckets(moved->second, rows, 0, add_waiting); });
      source_->read_rows(table.name, all, [&](const TableRows& rows) {
        move_buckets(moved->second, rows, table.width, add_rows);
      });
    } else {
      source_->read_waiting(table.name, slots, add_waiting);
      source_->read_rows(table.name, slots, add_rows);
    }
  }
}

}  // namespace lockstep::init
