#include "job/hub/hub_model.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <filesystem>
#include <set>

#include "base/text.h"
#include "data/files/unicode.h"
#include "data/tokens/tokenizer.h"
#include "devices/thread_pool.h"
#include "job/architecture.h"
#include "job/hub/hub_config.h"

namespace lockstep::hub {
namespace {

namespace fs = std::filesystem;

constexpr std::size_t kUsualContext = 1024;

std::string small_file(storage::Files& files, const std::string& path) {
  constexpr std::size_t kMostBytes = std::size_t{2} << 20U;
  const Bytes content = files.map(path);
  std::string_view text = content.text();
  if (text.size() > kMostBytes || !data::files::is_utf8(text))
    throw bad_input({path}, fmt::format("it must be UTF-8 text of at most {} MiB", kMostBytes >> 20U));
  if (text.starts_with(data::files::kByteOrderMark)) text.remove_prefix(data::files::kByteOrderMark.size());
  return std::string(text);
}

Json json_of(const std::string& text, const Origin& where) {
  try {
    return parse_json(text, where);
  } catch (const Json::exception& error) {
    throw bad_input(where, std::string("it is not JSON: ") + error.what());
  }
}

// Either file may name one, or a list.
void add_end_tokens(const Json& config, const Origin& where, Schema& schema) {
  const Json named = config.is_object() ? config.value("eos_token_id", Json()) : Json();
  for (const Json& id : named.is_number() ? Json::array({named}) : named) {
    if (!id.is_number_integer())
      throw bad_input(where, "eos_token_id must be a whole number, or a list of them");
    // A small model often keeps its family's default, which it has no token for.
    if (id >= 0 && id < schema.task().vocabulary &&
        std::ranges::count(schema.end_tokens, id.get<std::uint32_t>()) == 0)
      schema.end_tokens.push_back(id);
  }
}

ModelSpec spec_of_folder(storage::Files& files, const fs::path& folder) {
  std::map<std::string, std::string> texts;
  for (const char* name : kSmallFiles) {
    if (files.exists(folder / name)) texts[name] = small_file(files, folder / name);
  }
  const Origin where{folder / kConfigFile};
  const Config config = read_config(json_of(texts[kConfigFile], where), where);
  Schema schema{.format = InputKind::kText,
                .tasks = {{.kind = TaskKind::kNextToken, .vocabulary = config.vocabulary}},
                .context = std::min(config.model.positions, kUsualContext)};
  for (const char* name : std::span(kSmallFiles).first(kFirstOfTokenizer)) {
    if (texts.contains(name)) add_end_tokens(json_of(texts[name], {folder / name}), {folder / name}, schema);
  }
  if (files.exists(folder / kTokenizerFile))
    schema.tokenizer = data::tokens::read_tokenizer(folder / kTokenizerFile);
  Job job{.model = config.model};
  job.data.origins[""] = where;
  ModelSpec spec = design_model(job, schema);
  spec.hub_files = std::move(texts);
  return spec;
}

std::string weights_path(storage::Files& files, const std::string& folder) {
  if (const std::optional<std::string> path = model_file::find_model(files, folder)) return *path;
  throw bad_input(
      {folder},
      fmt::format("this folder has no {}, and weights in other formats are not read", model_file::kModelFile),
      "download that file too, or load the model in transformers and save it again");
}

// Masks and frequencies that older releases of transformers saved, and work out anew.
bool is_buffer(std::string_view name) {
  return name.ends_with(".attn.bias") || name.ends_with(".attn.masked_bias") ||
         name.ends_with(".rotary_emb.inv_freq");
}

}  // namespace

bool is_hub_folder(storage::Files& files, const std::string& path) {
  return files.exists(fs::path(path) / kConfigFile) && !files.exists(fs::path(path) / "checkpoints") &&
         !model_file::holds_own_model(files, path);
}

HubModel::HubModel(storage::Files& files, const std::string& folder)
    : spec_(spec_of_folder(files, folder)),
      graph_(spec_.graph(0)),
      stored_(files, weights_path(files, folder)) {
  find_tensors(architecture_of(spec_).value_or(ModelSettings()), weights_path(files, folder));
}

void HubModel::find_tensors(const ModelSettings& model, const std::string& path) {
  const std::vector<std::string> names = stored_.names();
  std::set<std::string> unread(names.begin(), names.end());
  const std::string_view prefix = body_prefix(model.kind);
  for (const Parameter& parameter : layout().parameters) {
    for (Tensor& tensor : tensors_[parameter.name] = tensors_of(parameter, model)) {
      if (tensor.name.starts_with(prefix) && stored_.has(tensor.name.substr(prefix.size())))
        tensor.name.erase(0, prefix.size());
      if (unread.erase(tensor.name) == 0)
        throw bad_input({path}, fmt::format("it lacks the tensor {}, which {} calls for",
                                            quoted_text(tensor.name), kConfigFile));
      const checkpoint::SafetensorsFile& file = stored_.file_of(tensor.name);
      if (file.shape(tensor.name) != tensor.shape()) {
        throw bad_input({file.path()},
                        fmt::format("{} has the shape {}, and {} calls for {}", quoted_text(tensor.name),
                                    file.shape(tensor.name), kConfigFile, tensor.shape()));
      }
      file.read_floats(tensor.name, 0, {});  // For its type.
    }
  }
  unread.erase("lm_head.weight");  // A tied head may have been saved too.
  if (const auto extra = std::ranges::find_if_not(unread, is_buffer); extra != unread.end()) {
    throw bad_input({path},
                    fmt::format("it has the tensor {}, which is not implemented in a {}", quoted_text(*extra),
                                name_of(model.kind)),
                    "use a plain causal language model");
  }
}

Hash128 HubModel::digest() const {
  Hash128 sum;
  for (const checkpoint::SafetensorsFile& file : stored_.all()) sum += file.checksum();
  return sum;
}

void HubModel::read(const std::string& parameter, std::size_t first, std::span<float> values) const {
  for (const Tensor& tensor : tensors_.at(parameter)) {
    const std::size_t start = tensor.first_row * tensor.width;
    const std::size_t begin = std::max(first, start);
    const std::size_t end = std::min(first + values.size(), start + tensor.rows * tensor.width);
    if (begin < end) read(tensor, begin - start, values.subspan(begin - first, end - begin));
  }
}

// A transposed tensor is read a band of its own rows at a time, each of which is a column of the parameter.
void HubModel::read(const Tensor& tensor, std::size_t first, std::span<float> values) const {
  constexpr std::size_t kBand = 64;
  const checkpoint::SafetensorsFile& file = stored_.file_of(tensor.name);
  if (!tensor.is_transposed) return file.read_floats(tensor.name, first, values);
  const std::size_t end = first + values.size();
  std::vector<float> band;
  for (std::size_t left = 0; left < tensor.width; left += kBand) {
    const std::size_t right = std::min(left + kBand, tensor.width);
    band.resize((right - left) * tensor.rows);
    file.read_floats(tensor.name, left * tensor.rows, band);
    for (std::size_t row = first / tensor.width, start = row * tensor.width; start < end;
         ++row, start += tensor.width) {
      for (std::size_t at = std::max(first, start + left); at < std::min(end, start + right); ++at)
        values[at - first] = band[(at - start - left) * tensor.rows + row];
    }
  }
}

StoredModel HubModel::stored() const {
  constexpr std::size_t kFloatsAtOnce = std::size_t{1} << 22U;
  const auto flat = Array<float>::allocate(layout().dense_size);
  parallel_for(layout().parameters.size(), [&](std::size_t i) {
    const Parameter& parameter = layout().parameters[i];
    const std::span<float> values = flat.span().subspan(parameter.offset, parameter.padded_size());
    std::ranges::fill(values.subspan(parameter.size), 0);
    parallel_blocks(parameter.size, kFloatsAtOnce, [&](std::size_t begin, std::size_t end) {
      read(parameter.name, begin, values.subspan(begin, end - begin));
    });
  });
  return {{spec_.to_json(), layout(), {{0, flat}}}, spec_, graph_};
}

}  // namespace lockstep::hub
