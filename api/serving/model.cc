#include <lockstep/model.h>

#include <cstring>
#include <mutex>
#include <stdexcept>

#include "api/evaluation/embedder.h"
#include "api/evaluation/recommender.h"
#include "api/evaluation/table_predictor.h"
#include "api/evaluation/unseen_ids.h"
#include "api/serving/model_input.h"

namespace lockstep {
namespace {

template <class Work>
auto with_standard_errors(const Work& work) {
  try {
    return work();
  } catch (const Error& error) {
    if (error.kind() == Error::Kind::kBadInput) throw std::invalid_argument(error.what());
    throw std::runtime_error(error.what());
  }
}

evaluation::RowSource source_of(const Model::Rows& rows) {
  if (const auto* columns = std::get_if<std::vector<Model::Column>>(&rows))
    return serving::table_of(*columns);
  if (const auto* path = std::get_if<std::filesystem::path>(&rows)) return std::vector<std::string>{*path};
  ArrowArrayStream* const stream = std::get<ArrowArrayStream*>(rows);
  if (stream == nullptr) throw bad_input({}, "the Arrow stream is null");
  return serving::table_of(*stream);
}

}  // namespace

struct Model::State {
  std::string path;
  evaluation::Predictor predictor;
  evaluation::TablePredictor of_tables{predictor};
  mutable std::mutex mutex;
  mutable std::optional<evaluation::Recommender>
      recommender;  // It holds all items, so it waits to be needed.

  const evaluation::Predictor& of_rows() const {
    evaluation::refuse_model_of_events(predictor.schema(), path);
    return predictor;
  }

  std::vector<double> answers_for(const data::loading::TypedTable& table) const {
    evaluation::refuse_model_of_events(predictor.schema(), path);
    return of_tables.predict(table).values;
  }

  evaluation::Recommender of_all_items() const {
    const std::scoped_lock lock(mutex);
    return recommender ? *recommender : recommender.emplace(predictor, path);
  }
};

std::uint64_t v1::id_of_category(const std::string& column, const std::string& value) {
  return category_id(column, value);
}

Model::Model(const std::string& path) : Model(path, {}) {}

Model::Model(const std::string& path, const std::vector<std::string>& overrides)
    : state_(with_standard_errors([&] {
        std::vector<Override> reading;
        reading.reserve(overrides.size());
        for (const std::string& assignment : overrides) reading.push_back({assignment, assignment});
        auto state =
            std::make_shared<const State>(path, evaluation::Predictor(evaluation::open_model(path, reading)));
        evaluation::refuse_model_of_text(state->predictor.schema(), path);
        return state;
      })) {}

std::string Model::task() const { return task_name(state_->predictor.schema()); }

std::vector<Model::Task> Model::tasks() const {
  std::vector<Task> all;
  for (const LearningTask& task : state_->predictor.schema().tasks) {
    all.push_back(
        {task.label, name_of(task.kind), std::vector<std::string>(task.classes.size()), task.scores()});
    std::ranges::transform(task.classes, all.back().classes.begin(), &LabelClass::name);
  }
  return all;
}

std::vector<std::string> Model::classes() const {
  const std::vector<Task> all = tasks();
  return all.size() == 1 ? all[0].classes : std::vector<std::string>();
}

std::vector<std::string> Model::columns() const {
  return evaluation::columns_read(state_->predictor.schema());
}

std::size_t Model::outputs() const { return output_count(state_->predictor.schema()); }

std::vector<double> Model::predict(const std::vector<Column>& columns) const {
  return with_standard_errors([&] { return state_->answers_for(serving::table_of(columns)); });
}

std::vector<double> Model::predict_arrow(ArrowArrayStream& table) const {
  return with_standard_errors([&] { return state_->answers_for(serving::table_of(table)); });
}

std::vector<double> Model::predict_file(const std::string& path) const {
  return with_standard_errors([&] {
    const evaluation::Predictor& predictor = state_->of_rows();
    std::vector<double> all;
    data::loading::stream_rows(
        predictor.schema(), {path}, {},
        [&](const Samples& rows, std::span<const std::string_view> /*cells*/) {
          const std::vector<double> answers = predictor.answers(rows);
          return std::string(reinterpret_cast<const char*>(answers.data()), answers.size() * sizeof(double));
        },
        [&](std::string_view bytes) {
          if (bytes.empty()) return;
          const std::size_t before = all.size();
          all.resize(before + bytes.size() / sizeof(double));
          std::memcpy(&all[before], bytes.data(), bytes.size());
        },
        {}, evaluation::UnseenIds(predictor.model()).drop_known());
    return all;
  });
}

std::vector<Model::Recommendation> Model::recommend(
    const Rows& events, std::size_t top, const std::optional<std::vector<std::string>>& items) const {
  return with_standard_errors([&] {
    evaluation::Recommender recommender = state_->of_all_items();
    if (items) {
      std::vector<std::uint64_t> ids(items->size());
      std::ranges::transform(*items, ids.begin(),
                             [&](const std::string& item) { return recommender.id_of(item); });
      recommender.limit_to(std::move(ids), {});
    }
    std::vector<Recommendation> all;
    recommender.recommend(evaluation::histories_for(state_->predictor.model(), source_of(events)), top,
                          [&](const std::string& user, std::span<const evaluation::Recommender::Item> best) {
                            for (std::size_t at = 0; at < best.size(); ++at)
                              all.push_back({user, at + 1, std::string(best[at].text), best[at].score});
                          });
    return all;
  });
}

Model::Vectors Model::embed(const Rows& rows, const std::string& layer) const {
  return with_standard_errors([&] {
    const evaluation::Embedder embedder(state_->predictor.model(), layer, {}, {});
    Vectors all{embedder.width()};
    embedder.embed(source_of(rows), [&](std::span<const std::string> texts, std::span<const float> vectors) {
      all.values.insert(all.values.end(), vectors.begin(), vectors.end());
      if (embedder.is_by_user()) all.users.insert(all.users.end(), texts.begin(), texts.end());
    });
    return all;
  });
}

}  // namespace lockstep
