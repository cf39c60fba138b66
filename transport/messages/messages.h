#pragma once

#include "transport/messages/message.capnp.h"

// The schemas in this folder define every message, and the variant Message of them all.
namespace lockstep {

namespace message {

// Whether a step needs what `one` waits for sooner than what `other` does.
inline bool is_earlier(const Wait& one, const Wait& other) {
  if (one.what == Wait::For::kNothing || other.what == Wait::For::kNothing) return one.what < other.what;
  return one.step != other.step ? one.step < other.step : one.what < other.what;
}

}  // namespace message

// Whether the message is stamped with this generation.
inline bool is_of(const Message& message, message::Generation generation) {
  return std::visit(
      [&](const auto& body) {
        if constexpr (requires { body.generation == generation; }) return body.generation == generation;
        return false;
      },
      message);
}

}  // namespace lockstep
