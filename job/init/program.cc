#include "job/init/program.h"

#include <fmt/format.h>

#include <algorithm>

#include "base/text.h"
#include "job/keys/keys.h"
#include "job/layer_json.h"
#include "store/checkpoint/safetensors.h"

namespace lockstep {
namespace {

constexpr const char* kProgramKey = "lockstep.program";
constexpr unsigned kProgramVersion = 1;

Error conflict(const Job& job, const std::string& key, const std::string& cause) {
  return bad_input(job.origin_of(key), fmt::format("{} does not fit model.program, {}", key, cause),
                   "leave it out");
}

ProgramColumn column_from(const Json& json, const checkpoint::SafetensorsFile& file) {
  constexpr std::array<std::string_view, 4> kKinds{"number", "category", "vector", "bag"};
  const auto* const kind = std::ranges::find(kKinds, json.at("kind").get<std::string>());
  const std::uint64_t width = json.at("width");
  if (kind == kKinds.end() || width > kMaxVectorWidth)
    throw file.damaged("it has a column that cannot be read");
  return {json.at("name"), static_cast<ProgramColumn::Kind>(kind - kKinds.begin()), width,
          json.at("indices")};
}

void read_text(std::uint64_t context, std::uint64_t vocabulary, Job& job) {
  DataSpec& data = job.data;
  data.is_for_language_model = true;
  if (!data.is_synthetic() && !data.format) data.format = kPlainText;
  if (!data.is_text())
    throw conflict(job, data.is_synthetic() ? "data.synthetic" : "data.format", "which reads text");
  if (data.context != 0 && data.context != context)
    throw conflict(job, "model.context", fmt::format("which has {}", counted(context, "position")));
  if (data.vocabulary != 0 && data.vocabulary != vocabulary)
    throw conflict(job, "model.vocab", fmt::format("which has {}", counted(vocabulary, "token")));
  data.context = context;
  data.vocabulary = vocabulary;
}

void read_columns(const Json& program, const checkpoint::SafetensorsFile& file, Job& job) {
  DataSpec& data = job.data;
  if (data.is_synthetic() || data.is_text())
    throw conflict(job, data.is_synthetic() ? "data.synthetic" : "data.format",
                   "which reads a table's columns");
  if (data.label.size() > 1) throw conflict(job, "data.label", "which has one label");
  for (const Json& column : program.at("columns")) data.program_columns.push_back(column_from(column, file));
  if (data.program_columns.empty()) throw file.damaged("it reads no column");
  program.at("shared").get_to(data.shared);
  for (const auto& [pattern, scaling] : data.scale) {
    if (scaling != Scaling::kNone) throw conflict(job, "data.scale", "which takes numbers as they are");
  }
  for (const TaskKind task : {TaskKind::kBinary, TaskKind::kMulticlass, TaskKind::kRegression}) {
    if (program.at("task") != name_of(task)) continue;
    if (data.task.value_or(task) != task) throw conflict(job, "model.task", "whose task is " + name_of(task));
    data.task = task;
  }
  if (data.task == TaskKind::kMulticlass)
    data.classes = std::min(program.at("scores").get<std::size_t>(), kMaxLayerWidth);
}

}  // namespace

void apply_program(storage::Files& files, Job& job) {
  const std::string path = job.model.program.value_or("");
  const char* const remedy = "write it with lockstep.torch.export";
  if (!files.exists(path) || files.is_folder(path))
    throw bad_input(job.origin_of("model.program"),
                    fmt::format("model.program names {}, which is no file", path), remedy);
  const checkpoint::SafetensorsFile file(files, path);
  if (!file.has_metadata(kProgramKey)) throw bad_input({path}, "it holds weights, but no program", remedy);
  try {
    const Json program = parse_json(file.metadata(kProgramKey), {path});
    if (program.at("version") != kProgramVersion)
      throw bad_input({path}, "it is from a later version of Lockstep", "export it again, or upgrade");
    job.model.layers = layers_from_json(program.at("layers"), {path});
    const std::uint64_t context = program.at("context");
    const std::uint64_t scores = program.at("scores");
    if (job.model.layers.empty() || context > keys::kMaxContext || (context > 0 && scores > kMaxVocabulary))
      throw file.damaged("its sizes are out of range");
    context > 0 ? read_text(context, scores, job) : read_columns(program, file, job);
  } catch (const Json::exception& error) {
    throw file.damaged(std::string("its program cannot be read: ") + error.what());
  }
}

}  // namespace lockstep
