#include "job/hub/hub_export.h"

#include <filesystem>

#include "job/architecture.h"
#include "job/hub/hub_config.h"
#include "job/hub/hub_model.h"
#include "ops/kernels/kernels.h"

namespace lockstep::hub {
namespace {

Array<float> transposed(const Array<float>& values, std::size_t rows, std::size_t width) {
  const auto turned = Array<float>::allocate(values.size());
  cpu_kernels()->run(
      kernel::Rearrange{values.data(), turned.data(), {}, {}, {width, 1, rows}, {rows, width, 1}});
  return turned;
}

model_file::StoredWeights renamed(const StoredModel& model, const ModelSettings& settings) {
  model_file::StoredWeights weights;
  for (const Parameter& parameter : model.layout.parameters) {
    const Array<float> all = model_file::values_of(parameter, model.dense_runs);
    for (const Tensor& tensor : tensors_of(parameter, settings)) {
      const Array<float> values = all.slice(tensor.first_row * tensor.width, tensor.rows * tensor.width);
      const std::size_t offset =
          std::exchange(weights.layout.dense_size, weights.layout.dense_size + values.size());
      weights.layout.parameters.push_back(
          {.name = tensor.name, .shape = tensor.shape(), .offset = offset, .size = values.size()});
      weights.dense_runs.push_back(
          {offset, tensor.is_transposed ? transposed(values, tensor.rows, tensor.width) : values});
    }
  }
  return weights;
}

}  // namespace

std::string write_hub_folder(storage::Files& files, const StoredModel& model, const Origin& where,
                             const std::string& folder, std::uint64_t largest) {
  const std::optional<ModelSettings> settings = architecture_of(model.spec);
  if (!settings)
    throw bad_input(where, "only a gpt or a llama can be written as a Hugging Face model",
                    "leave --format out");
  const Schema& schema = model.spec.schema;
  const std::filesystem::path root = folder;
  const std::map<std::string, std::string>& carried = model.spec.hub_files;
  Json config = config_as_json(
      {*settings, schema.task().scores()},
      carried.contains(kConfigFile) ? parse_json(carried.at(kConfigFile), where) : Json::object(), where);
  config.emplace("bos_token_id", nullptr);
  config.emplace("eos_token_id", schema.end_tokens.empty() ? Json() : Json(schema.end_tokens[0]));

  std::map<std::string, std::string> texts;
  if (schema.tokenizer) {
    texts = {{kTokenizerFile, *schema.tokenizer},
             {kTokenizerConfigFile, R"({"tokenizer_class": "PreTrainedTokenizerFast"})"}};
  }
  for (const char* name : kSmallFiles) {
    if (carried.contains(name)) texts[name] = carried.at(name);
  }
  texts[kConfigFile] = json_text(config, 2) + "\n";
  for (const auto& [name, text] : texts) files.replace(root / name, text);
  return model_file::write_model_file(files, renamed(model, *settings), root / model_file::kModelFile,
                                      largest);
}

}  // namespace lockstep::hub
