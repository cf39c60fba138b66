#include "store/model_file/delta_file.h"

#include <algorithm>
#include <cstring>
#include <functional>

#include "store/model_file/model_tensors.h"

namespace lockstep::model_file {
namespace {

constexpr const char* kDeltaFormat = "delta";
constexpr unsigned kDeltaVersion = 1;

std::string removed_name(const TableSpec& table) { return table.name + ".removed"; }

// An empty one if the parent has none of that name and width.
StoredTable table_like(storage::Files& files, const StoredWeights& parent, const TableSpec& table) {
  const auto found = std::ranges::find(parent.layout.tables, table.name, &TableSpec::name);
  if (found == parent.layout.tables.end() || found->width != table.width) return {files, table.width};
  return parent.tables[static_cast<std::size_t>(found - parent.layout.tables.begin())];
}

std::optional<Array<float>> parameter_like(const StoredWeights& parent, const Parameter& parameter) {
  const auto found = std::ranges::find(parent.layout.parameters, parameter.name, &Parameter::name);
  if (found == parent.layout.parameters.end() || found->shape != parameter.shape) return std::nullopt;
  return values_of(*found, parent.dense_runs);
}

// A table's rows one at a time, as they would be read back from a file.
class RowCursor {
 public:
  RowCursor(const StoredTable& table, RowType model)
      : table_(table),
        reader_(table),
        packer_(type_of_table(model, table.width()), table.width()),
        unread_(table.size()) {
    refill();
  }

  bool is_done() const { return ids_.empty(); }
  std::uint64_t id() const { return ids_[at_]; }
  const float* row() const { return &rows_[at_ * table_.width()]; }
  void advance() {
    if (++at_ == ids_.size()) refill();
  }

 private:
  void refill() {
    ids_.resize(std::min(unread_, table_.rows_at_once()));
    rows_.resize(ids_.size() * table_.width());
    reader_.read(ids_, rows_.data());
    packer_.round(rows_);
    unread_ -= ids_.size();
    at_ = 0;
  }

  const StoredTable& table_;
  StoredTable::Reader reader_;
  RowPacker packer_;
  std::size_t unread_;
  std::vector<std::uint64_t> ids_;
  std::vector<float> rows_;
  std::size_t at_ = 0;
};

struct TableChanges {
  std::vector<std::uint64_t> changed;
  std::vector<std::uint64_t> removed;
};

TableChanges changes_between(RowCursor before, RowCursor after, std::size_t width) {
  TableChanges changes;
  for (; !after.is_done(); after.advance()) {
    for (; !before.is_done() && before.id() < after.id(); before.advance())
      changes.removed.push_back(before.id());
    const bool was_there = !before.is_done() && before.id() == after.id();
    if (!was_there || std::memcmp(before.row(), after.row(), width * sizeof(float)) != 0)
      changes.changed.push_back(after.id());
    if (was_there) before.advance();
  }
  for (; !before.is_done(); before.advance()) changes.removed.push_back(before.id());
  return changes;
}

}  // namespace

DeltaCounts write_delta_file(storage::Files& files, const StoredWeights& parent, const StoredWeights& model,
                             const std::string& path) {
  FilePlan plan;
  DeltaCounts counts;
  std::vector<TableChanges> changes(model.tables.size());
  for (std::size_t t = 0; t < changes.size(); ++t) {
    const TableSpec& table = model.layout.tables[t];
    const StoredTable before = table_like(files, parent, table);
    const auto& [changed, removed] = changes[t] =
        changes_between({before, parent.row_type}, {model.tables[t], model.row_type}, table.width);
    plan.tables.push_back({t, changed.size(), "", changed.data()});
    plan.id_lists.emplace_back(removed_name(table), removed);
    counts.changed_rows += changed.size();
    counts.removed_rows += removed.size();
  }
  for (const Parameter& parameter : model.layout.parameters) {
    const std::optional<Array<float>> before = parameter_like(parent, parameter);
    if (!before || before->bytes().text() != values_of(parameter, model.dense_runs).bytes().text())
      plan.parameters.push_back(&parameter);
  }
  counts.changed_parameters = plan.parameters.size();

  storage::Replacement file(files, path);
  TensorWriter(files, model)
      .write(plan, file,
             {{checkpoint::kChecksumKey, ""},
              {"lockstep.format", kDeltaFormat},
              {"lockstep.version", std::to_string(kDeltaVersion)},
              {kRowTypeKey, name_of(model.row_type)},
              {kDescriptionKey, model.description}});
  file.commit();
  return counts;
}

const std::string& description_in_delta(const WeightFiles& delta) {
  delta.all()[0].expect_format(kDeltaFormat, kDeltaVersion);
  return delta.all()[0].metadata(kDescriptionKey);
}

StoredWeights apply_delta(storage::Files& files, const StoredWeights& parent, const WeightFiles& delta,
                          const WeightLayout& layout) {
  const checkpoint::SafetensorsFile& file = delta.all()[0];
  StoredWeights model{
      .description = description_in_delta(delta), .layout = layout, .row_type = row_type_of(delta)};
  for (const Parameter& parameter : layout.parameters) {
    const std::optional<Array<float>> kept =
        delta.has(parameter.name) ? std::nullopt : parameter_like(parent, parameter);
    model.dense_runs.push_back(
        {parameter.offset,
         kept ? *kept : Array<float>::copy_of(file.floats(parameter.name, parameter.shape).span())});
  }
  for (const TableSpec& table : layout.tables) {
    const Array<std::uint64_t> removed = file.ids(removed_name(table));
    if (std::ranges::adjacent_find(removed, std::greater_equal()) != removed.end())
      throw file.damaged(removed_name(table) + " does not ascend");
    model.tables.push_back(table_like(files, parent, table)
                               .with(read_table(files, delta, table, model.row_type), removed.span()));
  }
  return model;
}

}  // namespace lockstep::model_file
