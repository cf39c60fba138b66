#pragma once

#include <cstddef>
#include <string>
#include <variant>
#include <vector>

#include "api/server/inference_request.h"
#include "coordinator/web/http_server.h"

namespace lockstep::server {

struct OutputTensor {
  std::string name;
  std::vector<std::size_t> shape;
  std::variant<std::vector<double>, std::vector<std::string>> values;  // FP64 or BYTES.
};

// With those of the outputs that the request asks for. Throws bad_input if it names another.
web::HttpResponse inference_response(const InferenceRequest& request, const std::string& model,
                                     const std::string& version, const std::vector<OutputTensor>& outputs);

web::HttpResponse error_response(unsigned status, const std::string& cause);

}  // namespace lockstep::server
