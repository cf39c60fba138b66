#include "api/evaluation/row_source.h"

#include "api/evaluation/unseen_ids.h"

namespace lockstep::evaluation {
namespace {

template <class Rows>
void check_spelling(const StoredModel& model, const Samples& samples, const Rows& rows) {
  if (!model.spec.schema.refuses_misspelt_ids()) return;
  UnseenIds unseen(model);
  unseen.add_some(samples);
  if (!mostly_unseen(unseen.shares()).empty())
    data::loading::refuse_misspelt_ids(model.spec.schema, rows, unseen.drop_known());
}

}  // namespace

void expect_columns(const Schema& schema) {
  if (columns_read(schema).empty()) throw bad_input({}, "this model reads no columns", "use predict_file");
}

std::shared_ptr<const Samples> samples_for(const StoredModel& model, const data::loading::TypedTable& table) {
  expect_columns(model.spec.schema);
  std::shared_ptr<const Samples> samples = data::loading::TableReader(model.spec.schema, table).read(table);
  check_spelling(model, *samples, table);
  return samples;
}

data::loading::UserHistories histories_for(const StoredModel& model, const RowSource& events,
                                           const ReadProgress& progress) {
  const auto* table = std::get_if<data::loading::TypedTable>(&events);
  data::loading::UserHistories users =
      table != nullptr ? data::loading::histories_of_columns(model.spec.schema, *table)
                       : data::loading::load_histories(model.spec.schema, std::get<0>(events), progress);
  std::visit([&](const auto& rows) { check_spelling(model, *users.samples, rows); }, events);
  return users;
}

}  // namespace lockstep::evaluation
