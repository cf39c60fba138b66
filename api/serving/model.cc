#include <lockstep/model.h>

#include <cstring>
#include <stdexcept>

#include "api/evaluation/predictor.h"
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

std::vector<double> answers_for(const evaluation::Predictor& predictor,
                                const data::loading::TypedTable& table) {
  if (evaluation::columns_read(predictor.schema()).empty())
    throw bad_input({}, "this model reads no columns", "use predict_file");
  const std::shared_ptr<const Samples> samples = data::loading::samples_of_columns(predictor.schema(), table);
  if (predictor.schema().refuses_misspelt_ids()) {
    evaluation::UnseenIds unseen(predictor.model());
    unseen.add_some(*samples);
    if (!evaluation::mostly_unseen(unseen.shares()).empty())
      data::loading::refuse_misspelt_ids(predictor.schema(), table, unseen.drop_known());
  }
  return predictor.answers(*samples);
}

}  // namespace

struct Model::State {
  evaluation::Predictor predictor;
};

Model::Model(const std::string& path) : Model(path, {}) {}

Model::Model(const std::string& path, const std::vector<std::string>& overrides)
    : state_(with_standard_errors([&] {
        std::vector<Override> reading;
        reading.reserve(overrides.size());
        for (const std::string& assignment : overrides) reading.push_back({assignment, assignment});
        auto state = std::make_shared<const State>(evaluation::open_predictor(path, reading));
        evaluation::refuse_model_of_text(state->predictor.schema(), path);
        return state;
      })) {}

std::string Model::task() const { return name_of(state_->predictor.schema().task); }

std::vector<std::string> Model::classes() const {
  const std::vector<LabelClass>& classes = state_->predictor.schema().classes;
  std::vector<std::string> names(classes.size());
  std::ranges::transform(classes, names.begin(), &LabelClass::name);
  return names;
}

std::vector<std::string> Model::columns() const {
  return evaluation::columns_read(state_->predictor.schema());
}

std::size_t Model::outputs() const { return output_count(state_->predictor.schema()); }

std::vector<double> Model::predict(const std::vector<Column>& columns) const {
  return with_standard_errors([&] { return answers_for(state_->predictor, serving::table_of(columns)); });
}

std::vector<double> Model::predict_arrow(ArrowArrayStream& table) const {
  return with_standard_errors([&] { return answers_for(state_->predictor, serving::table_of(table)); });
}

std::vector<double> Model::predict_file(const std::string& path) const {
  return with_standard_errors([&] {
    const evaluation::Predictor& predictor = state_->predictor;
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

}  // namespace lockstep
