#pragma once

#include "base/storage/files.h"
#include "job/job.h"

namespace lockstep {

// Gives a job of kind "torch" the layers of its model.program, and has its data read as they need it.
// docs/reference/stored-formats.md describes the file. Throws bad_input.
void apply_program(storage::Files& files, Job& job);

}  // namespace lockstep
