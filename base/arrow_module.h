#pragma once

namespace lockstep {

// A symbol of the module that links Arrow, which is loaded when it is first needed.
const void* arrow_module_entry(const char* name);

}  // namespace lockstep
