#include "job/stored_model.h"

#include <filesystem>

#include "store/model_file/decimal_note.h"
#include "store/model_file/weight_files.h"

namespace lockstep {

void read_decimal_note(storage::Files& files, const std::string& folder, Schema& schema) {
  if (!schema.decimal && files.exists(std::filesystem::path(folder) / model_file::kDecimalCommaFile))
    schema.decimal = ',';
}

StoredModel read_model_file(storage::Files& files, const std::string& path) {
  const model_file::WeightFiles stored(files, path);
  ModelSpec spec = ModelSpec::from_json(model_file::description_of(stored), {path});
  const std::shared_ptr<const ModelGraph> graph = spec.graph(0);
  read_decimal_note(files, std::filesystem::path(path).parent_path(), spec.schema);
  return {model_file::weights_of(files, stored, graph->weights), std::move(spec), graph};
}

StoredModel model_of(storage::Files& files, const checkpoint::Checkpoint& checkpoint) {
  ModelSpec spec = ModelSpec::from_json(checkpoint.model, {checkpoint.folder});
  const std::shared_ptr<const ModelGraph> graph = spec.graph(0);
  return {model_file::weights_of(files, checkpoint, graph->weights), std::move(spec), graph};
}

std::optional<ModelSpec> spec_of(const model_file::WeightFiles& stored) {
  const checkpoint::SafetensorsFile& first = stored.all()[0];
  if (!first.has_metadata("lockstep.format")) return std::nullopt;
  return ModelSpec::from_json(model_file::description_of(stored), {first.path()});
}

}  // namespace lockstep
