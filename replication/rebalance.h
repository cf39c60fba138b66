#pragma once

#include <optional>
#include <span>
#include <string>
#include <vector>

#include "store/tables/placement.h"

// Who is to hold each slot in a new generation.
namespace lockstep::replication {

// A member, and what it holds now.
struct Holder {
  std::string host;
  tables::SlotSet held;
  tables::SlotSet owned;
};

// The lists are by slot, and hold ranks or Placement::kNobody.
struct SlotPlan {
  std::vector<std::uint16_t> owners;
  std::vector<std::uint16_t> copies;
  std::vector<std::uint16_t> sources;
  std::size_t moves = 0;  // How many times a slot must be fetched.
};

// Gives the first `owners` members even shares, and leaves slots where they are as far as that allows. A copy
// goes to another host than its owner's, if there is one.
SlotPlan place_evenly(std::span<const Holder> members, std::size_t owners, std::size_t replicas);

// Gives each slot to a member that has it, however uneven and unprotected that leaves them.
std::optional<SlotPlan> place_as_held(std::span<const Holder> members);

}  // namespace lockstep::replication
