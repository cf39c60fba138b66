#include "api/server/inference_response.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <cmath>
#include <iterator>

#include "base/json.h"
#include "base/text.h"

namespace lockstep::server {
namespace {

void append_json(std::string& text, double value) {
  if (std::isfinite(value)) {
    fmt::format_to(std::back_inserter(text), "{}", value);
  } else {
    text += "null";
  }
}

void append_json(std::string& text, const std::string& value) { text += json_text(value); }

void append_binary(std::string& bytes, double value) {
  bytes.append(reinterpret_cast<const char*>(&value), sizeof value);
}

void append_binary(std::string& bytes, const std::string& value) {
  const auto size = static_cast<std::uint32_t>(value.size());
  bytes.append(reinterpret_cast<const char*>(&size), sizeof size) += value;
}

void append_tensor(const OutputTensor& tensor, bool is_binary, std::string& json, std::string& binary) {
  fmt::format_to(std::back_inserter(json), R"({}{{"name":{},"datatype":"{}","shape":[{}],)",
                 json.ends_with('[') ? "" : ",", json_text(tensor.name),
                 tensor.values.index() == 0 ? "FP64" : "BYTES", fmt::join(tensor.shape, ","));
  const auto append = [&](const auto& values) {
    if (is_binary) {
      const std::size_t before = binary.size();
      for (const auto& value : values) append_binary(binary, value);
      json += fmt::format(R"("parameters":{{"binary_data_size":{}}}}})", binary.size() - before);
      return;
    }
    json += R"("data":[)";
    for (const auto& value : values) {
      if (&value != values.data()) json += ',';
      append_json(json, value);
    }
    json += "]}";
  };
  std::visit(append, tensor.values);
}

}  // namespace

web::HttpResponse inference_response(const InferenceRequest& request, const std::string& model,
                                     const std::string& version, const std::vector<OutputTensor>& outputs) {
  std::string json = fmt::format(R"({{"model_name":"{}","model_version":"{}",{}"outputs":[)", model, version,
                                 request.id ? fmt::format(R"("id":{},)", json_text(*request.id)) : "");
  std::string binary;
  for (const InferenceRequest::Output& wanted : request.outputs) {
    const auto tensor = std::ranges::find(outputs, wanted.name, &OutputTensor::name);
    if (tensor == outputs.end())
      throw bad_input({}, fmt::format("the model has no output {}; its first is {}", quoted_text(wanted.name),
                                      quoted_text(outputs[0].name)));
    append_tensor(*tensor, wanted.is_binary, json, binary);
  }
  for (const OutputTensor& tensor : std::span(outputs).first(request.outputs.empty() ? outputs.size() : 0))
    append_tensor(tensor, request.wants_binary, json, binary);
  json += "]}";
  if (binary.empty()) return {200, std::move(json), "application/json"};
  return {200, json + binary, "application/octet-stream", {{kJsonLengthHeader, std::to_string(json.size())}}};
}

web::HttpResponse error_response(unsigned status, const std::string& cause) {
  return {status, json_text({{"error", cause}}), "application/json"};
}

}  // namespace lockstep::server
