#pragma once

#include "base/storage/files.h"
#include "transport/messages/messages.h"

namespace lockstep {

// The answer to a Save that has thrown. Call it inside a catch block.
inline message::Saved failed_save(const message::Save& save) {
  const Error error = current_error();
  return {.generation = save.generation,
          .step = save.step,
          .error = error,
          .disk_is_full = storage::names_full_disk(error.cause())};
}

}  // namespace lockstep
