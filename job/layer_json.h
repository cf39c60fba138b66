#pragma once

#include <vector>

#include "base/json.h"
#include "ops/layers/layer.h"

namespace lockstep {

// A list of objects with the keys of [[model.layer]].
Json layers_as_json(const std::vector<Layer>& layers);
// Throws Json::exception.
std::vector<Layer> layers_from_json(const Json& list, const Origin& where);

}  // namespace lockstep
