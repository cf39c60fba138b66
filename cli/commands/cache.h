#pragma once

#include "cli/commands/commands.h"

namespace lockstep {

// Shows the place and the size of the data cache, after removing all that no running job uses if asked to.
void show_cache(bool clear, const Output& output);

}  // namespace lockstep
