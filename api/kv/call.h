#pragma once

#include <map>
#include <optional>
#include <span>
#include <variant>

#include "worker/shard_server/requests.h"

// A client's calls, cut into a part for each server and put together again. None of this touches the network.
namespace lockstep::servers {

// A view, made ready for looking things up. It never changes.
struct Routing {
  explicit Routing(View from);

  // Null if there is none.
  const TensorEntry* find(const std::string& name) const;

  View view;
  tables::Placement placement;  // Of no use while the view has no servers.
  std::vector<tables::SlotSet> owned;
  std::vector<tables::SlotSet> held;
  std::map<std::string, std::size_t> by_name;
};

struct Call {
  std::variant<Access, Change, Barrier> body;
  ParameterSlice whole;  // A pull's ids, a push's gradient, or the rows to assign.

  // Of an Access.
  std::shared_ptr<const TensorEntry> tensor;
  std::shared_ptr<const Routing> routing;
  std::vector<std::optional<ParameterSlice>> parts;  // By rank: what that server is sent, if anything,
  std::vector<ParameterSlice> results;               // and what it gave.
  Array<std::uint8_t> owners;       // The rank of each id that is pulled, if there are several.
  std::uint64_t step = UINT64_MAX;  // The least that a server reported,
  std::uint64_t rows = 0;           // and the sum.

  // Guarded by the session's mutex. Once it is done, only the caller touches the results.
  bool done = false;
  bool heard = false;  // Its error has been thrown.
  Status status;
  std::string news;

  bool is(Access::Kind kind) const {
    const auto* access = std::get_if<Access>(&body);
    return access != nullptr && access->kind == kind;
  }
  // Such as `the pull of table "words" for step 7`.
  std::string title() const;
  std::size_t floats() const;
};

// Repeated ids add in order. It throws bad_input if a sum is not finite. `tensor` is in the routing.
std::shared_ptr<Call> make_call(std::shared_ptr<const Routing> routing, const TensorEntry& tensor,
                                Access access, std::span<const std::uint64_t> ids,
                                std::span<const float> gradient);
// For another routing, which has the same tensor.
void cut_again(Call& call, std::shared_ptr<const Routing> routing);
// Writes what a pull gave. It throws if that does not fit.
void assemble(const Call& call, std::span<float> values);
// What a list gave, ascending.
std::vector<std::uint64_t> listed_ids(const Call& call);

// What a new tensor starts with. It throws bad_input unless ids are distinct and values are finite.
ParameterSlice first_values(const TensorSpec& spec, std::span<const std::uint64_t> ids,
                            std::span<const float> values);

}  // namespace lockstep::servers
