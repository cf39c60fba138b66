#pragma once

#include "transport/messages/message.capnp.h"

namespace lockstep {

// Any struct that the schemas in this folder mark $message. Copying, moving and destroying so wide a variant
// take seconds to compile, so they are compiled once, in messages.cc.
struct Message : MessageVariant {
  using MessageVariant::MessageVariant;

  Message();
  Message(const Message& other);
  Message(Message&& other) noexcept;
  Message& operator=(const Message& other);
  Message& operator=(Message&& other) noexcept;
  ~Message();
};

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
