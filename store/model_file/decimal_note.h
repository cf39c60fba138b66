#pragma once

namespace lockstep::model_file {

// An empty file beside a model whose training files wrote decimal commas. It is no part of the model, whose
// bytes do not depend on how its data was saved.
inline constexpr const char* kDecimalCommaFile = "decimal-comma";

}  // namespace lockstep::model_file
