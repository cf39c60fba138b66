#include "api/evaluation/table_predictor.h"

#include <algorithm>

namespace lockstep::evaluation {

TablePredictor::Answers TablePredictor::predict(const data::loading::TypedTable& table) const {
  // Fewer take less time than it does to wake another thread.
  constexpr std::size_t kFewestRowsToShare = 32;
  const Schema& schema = predictor_.schema();
  std::shared_ptr<const data::loading::TableReader> reader = reader_;
  if (!reader || !reader->fits(table)) {
    if (columns_read(schema).empty()) throw bad_input({}, "this model reads no columns", "use predict_file");
    reader_ = reader = std::make_shared<const data::loading::TableReader>(schema, table);
  }

  Answers answers;
  const auto work = [&] {
    predictor_.score(*reader->read(table), [&](ConstMatrix scores, const Batch& batch) {
      for (std::size_t r = 0; r < scores.rows; ++r)
        append_answers(schema, {scores.row(r), scores.width}, answers.values);
      const std::vector<UnseenIds::Count> before = std::exchange(answers.ids, unseen_.count(batch));
      for (std::size_t column = 0; column < before.size(); ++column) {
        answers.ids[column].ids += before[column].ids;
        answers.ids[column].unseen += before[column].unseen;
      }
    });
  };
  table.rows < kFewestRowsToShare ? ThreadPool(1).run(work) : work();
  if (std::ranges::any_of(answers.ids,
                          [](const UnseenIds::Count& count) { return 2 * count.unseen > count.ids; }))
    data::loading::refuse_misspelt_ids(schema, table, unseen_.drop_known());
  return answers;
}

}  // namespace lockstep::evaluation
