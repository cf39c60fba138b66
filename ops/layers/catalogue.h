#pragma once

#include <memory>
#include <string_view>
#include <vector>

#include "ops/graph/declaration.h"

namespace lockstep {

// An op that a layer can name.
struct OpKind {
  std::string_view name;
  std::unique_ptr<Op> (*make)(Declaration&);
  bool reads_batch = false;  // It has no input, and so does not read the layer before.
};

template <class Kind, auto... kArguments>
std::unique_ptr<Op> make_op(Declaration& declaration) {
  return std::make_unique<Kind>(declaration, kArguments...);
}

std::vector<OpKind> batch_ops();
std::vector<OpKind> dense_ops();
std::vector<OpKind> mixing_ops();
std::vector<OpKind> sequence_ops();

}  // namespace lockstep
