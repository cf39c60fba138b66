#include "api/evaluation/embedder.h"

#include <algorithm>

#include "api/evaluation/unseen_ids.h"
#include "base/text.h"
#include "data/rows/packing.h"

namespace lockstep::evaluation {
namespace {

// The layer becomes the model's last named output.
StoredModel with_output(StoredModel model, const std::string& layer, const Origin& where) {
  std::vector<std::string> names(model.graph->layers.size());
  std::ranges::transform(model.graph->layers, names.begin(), &ModelGraph::LayerShape::name);
  if (std::ranges::count(names, layer) == 0)
    throw bad_input(where, "the model has no layer " + quoted_text(layer), suggest(layer, names));
  std::string name = "embed";
  while (std::ranges::count(names, name, [](const std::string& each) { return lower(trim(each)); }) > 0)
    name += '_';
  model.spec.layers.push_back({name, "output", {layer}, {}, where});
  model.graph = model.spec.graph(0);
  return model;
}

void append_last(ConstMatrix outputs, std::size_t row, std::size_t count, std::vector<float>& floats) {
  floats.insert(floats.end(), outputs.row(row) + outputs.width - count, outputs.row(row) + outputs.width);
}

}  // namespace

Embedder::Embedder(const StoredModel& model, const std::string& layer, std::vector<std::string> copied,
                   const Origin& where)
    : is_by_item_(model.graph->item_table &&
                  model.graph->weights.tables[*model.graph->item_table].name == layer),
      predictor_(with_output(model, layer, where)),
      copied_(std::move(copied)) {
  // This column is there anyway.
  const std::string key = is_by_item_ ? "item" : "user";
  if (predictor_.schema().events)
    std::erase_if(copied_, [&](const std::string& name) { return lower(trim(name)) == key; });
  if (is_by_user() && !copied_.empty())
    throw bad_input({"--copy " + copied_[0]},
                    "this layer has a vector for each user, so no row's cell goes with it");
  std::vector<std::string> taken{"vector"};
  for (const std::string& name : text_columns()) {
    if (std::ranges::count(taken, lower(trim(name))) > 0)
      throw bad_input({"--copy " + name}, "the output already has a column of this name");
    taken.push_back(lower(trim(name)));
  }
}

std::size_t Embedder::width() const { return predictor_.model().graph->named_outputs.back().width; }

std::vector<std::string> Embedder::text_columns() const {
  std::vector<std::string> names = copied_;
  if (predictor_.schema().events) names.insert(names.begin(), is_by_item_ ? "item" : "user");
  return names;
}

std::vector<float> Embedder::vectors_of(const Samples& samples) const {
  std::vector<float> vectors;
  if (is_by_item_) {
    const StoredModel& model = predictor_.model();
    const Batch batch = read_run(samples, 0, samples.size());
    vectors.resize(batch.ids.size() * width());
    model.tables[model.graph->item_table.value_or(0)].read(batch.ids.span(), vectors.data());
    return vectors;
  }
  const auto keep = [&](ConstMatrix outputs, const Batch& /*batch*/) {
    for (std::size_t r = 0; r < outputs.rows; ++r) append_last(outputs, r, width(), vectors);
  };
  predictor_.score(samples, keep, Predictor::Columns::kAll);
  return vectors;
}

void Embedder::embed_files(const std::vector<std::string>& paths, const Take& take,
                           const ReadProgress& progress) const {
  const Schema schema =
      is_by_item_ ? data::loading::schema_of_items(predictor_.schema(), paths) : predictor_.schema();
  std::vector<std::string> copied = copied_;
  if (is_by_item_) copied.insert(copied.begin(), schema.categories[0]);
  const UnseenIds unseen(predictor_.model());
  data::loading::stream_rows(
      schema, paths, copied,
      [&](const Samples& rows, std::span<const std::string_view> cells) {
        return data::rows::packed(std::vector<std::string>(cells.begin(), cells.end()), vectors_of(rows));
      },
      [&](std::string_view packed) {
        if (packed.empty()) return;
        std::vector<std::string> texts;
        std::vector<float> vectors;
        data::rows::unpack(packed, texts, vectors);
        take(texts, vectors);
      },
      progress, is_by_item_ ? data::checks::DropKnownIds() : unseen.drop_known());
}

void Embedder::embed(const RowSource& rows, const Take& take, const ReadProgress& progress) const {
  if (is_by_user()) {
    const data::loading::UserHistories users = histories_for(predictor_.model(), rows, progress);
    const auto hand_over = [&](ConstMatrix outputs, const Batch& batch) {
      std::vector<std::string> texts;
      std::vector<float> vectors;
      for (std::size_t r = 0; r < outputs.rows; ++r) {
        texts.push_back(users.text_of(batch.ids[r]));
        append_last(outputs, r, width(), vectors);
      }
      take(texts, vectors);
    };
    predictor_.score(*users.samples, hand_over, Predictor::Columns::kAll);
  } else if (const auto* table = std::get_if<data::loading::TypedTable>(&rows)) {
    const Schema items = is_by_item_ ? data::loading::schema_of_items(predictor_.schema(), {}) : Schema();
    take({}, vectors_of(is_by_item_ ? *data::loading::TableReader(items, *table).read(*table)
                                    : *samples_for(predictor_.model(), *table)));
  } else {
    embed_files(std::get<0>(rows), take, progress);
  }
}

}  // namespace lockstep::evaluation
