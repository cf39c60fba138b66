#include "api/evaluation/table_predictor.h"

#include <algorithm>
#include <exception>

#include "api/evaluation/row_source.h"

namespace lockstep::evaluation {

TablePredictor::Answers TablePredictor::predict(const data::loading::TypedTable& table) const {
  // Fewer take less time than it does to wake another thread.
  constexpr std::size_t kFewestRowsToShare = 16;
  const Schema& schema = predictor_.schema();
  std::shared_ptr<const data::loading::TableReader> reader = reader_;
  if (!reader || !reader->fits(table)) {
    expect_columns(schema);
    reader_ = reader = std::make_shared<const data::loading::TableReader>(schema, table);
  }

  // A row's score does not depend on the others, so each core takes some from their cells to their answers.
  const std::size_t each = std::min(predictor_.batch_rows(),
                                    std::max(kFewestRowsToShare, ceil_div(table.rows, available_cores())));
  std::vector<Answers> parts(std::max<std::size_t>(ceil_div(table.rows, each), 1));
  std::vector<std::exception_ptr> faults(parts.size());
  parallel_blocks(table.rows, each, [&](std::size_t first, std::size_t end) {
    try {
      ThreadPool(1).run([&] { parts[first / each] = predict(*reader->read(table, first, end)); });
    } catch (const Error&) {
      faults[first / each] = std::current_exception();  // The first bad row is the one to report.
    }
  });
  for (const std::exception_ptr& fault : faults) {
    if (fault) std::rethrow_exception(fault);
  }

  Answers& all = parts[0];
  for (const Answers& part : std::span(parts).subspan(1)) {
    all.values.insert(all.values.end(), part.values.begin(), part.values.end());
    for (std::size_t column = 0; column < all.ids.size(); ++column) {
      all.ids[column].ids += part.ids[column].ids;
      all.ids[column].unseen += part.ids[column].unseen;
    }
  }
  // One odd id says nothing of how its column is spelled.
  if (std::ranges::any_of(all.ids, [](const UnseenIds::Count& count) {
        return count.unseen > 1 && 2 * count.unseen > count.ids;
      }))
    data::loading::refuse_misspelt_ids(schema, table, unseen_.drop_known());
  return std::move(all);
}

TablePredictor::Answers TablePredictor::predict(const Samples& samples) const {
  const Batch batch = read_run(samples, 0, samples.size());
  model_file::IdFilter missing;
  const Array<float> scores = predictor_.score_batch(batch, Predictor::Columns::kScores, &missing);
  const std::size_t width = scores.size() / batch.size;
  Answers answers{.ids = unseen_.count(batch, &missing)};
  answers.values.reserve(scores.size());
  for (std::size_t row = 0; row < batch.size; ++row)
    append_answers(predictor_.schema(), scores.span().subspan(row * width, width), answers.values);
  return answers;
}

}  // namespace lockstep::evaluation
