#pragma once

#include <cstddef>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "data/loading/row_stream.h"

// A request of the Open Inference Protocol, as JSON or with Triton's binary tensors after it.
namespace lockstep::server {

inline constexpr std::size_t kMostRows = 10'000;
inline constexpr std::size_t kMostValues = 2'000'000;
inline constexpr const char* kJsonLengthHeader = "Inference-Header-Content-Length";

struct InferenceRequest {
  struct Output {
    std::string name;
    bool is_binary = false;
  };

  std::optional<std::string> id;
  data::loading::TypedTable table;  // An input of shape [rows, n] is a column of lists.
  std::vector<Output> outputs;      // None stands for all.
  bool wants_binary = false;        // Of those.
  std::size_t top = 10;             // For a model of the next item.
};

// The table has its texts in the body, and in a buffer that this thread's next call uses again. `json_length`
// is that header's value, or empty. Throws bad_input.
InferenceRequest read_inference_request(const std::string& body, std::string_view json_length);

}  // namespace lockstep::server
