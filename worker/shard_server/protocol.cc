#include "worker/shard_server/protocol.h"

#include <fmt/format.h>

#include <algorithm>

#include "base/json.h"
#include "store/checkpoint/manifest.h"

namespace lockstep::servers {

// Each member is stored under its own name.
#define LOCKSTEP_FIELDS(...) NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(__VA_ARGS__)
LOCKSTEP_FIELDS(Spec, name, dense, width, optimizer, rate, momentum, beta1, beta2, epsilon, weight_decay, l1,
                l2, lanes, staleness, init_scale, seed, min_count, expire_after, max_rows)
LOCKSTEP_FIELDS(Status, fault, text)
LOCKSTEP_FIELDS(Listed, id, spec, made_by)
LOCKSTEP_FIELDS(View, generation, names, addresses, owners, copies, tensors, loss)
LOCKSTEP_FIELDS(Pulse, moving, saving, note)
LOCKSTEP_FIELDS(Answer, trouble, waiting, step, rows, details)
LOCKSTEP_FIELDS(Greet, client)
LOCKSTEP_FIELDS(Farewell, client)
LOCKSTEP_FIELDS(Withdraw, client)
LOCKSTEP_FIELDS(Change, kind, number, spec, folder)
LOCKSTEP_FIELDS(Barrier, name, count)
LOCKSTEP_FIELDS(Access, kind, generation, tensor, at_step, step, lane, client, number)
LOCKSTEP_FIELDS(Enrol, instance, name, host, address, build, replicas)
LOCKSTEP_FIELDS(Leave, cause)
LOCKSTEP_FIELDS(Reach, generation, tensor, step)
LOCKSTEP_FIELDS(Add, tensor)
LOCKSTEP_FIELDS(Drop, tensor)
LOCKSTEP_FIELDS(Fence, generation)
LOCKSTEP_FIELDS(Holdings::Tensor, id, step, reach, held)
LOCKSTEP_FIELDS(Holdings, owned, tensors)
LOCKSTEP_FIELDS(Settle, steps, keep)
LOCKSTEP_FIELDS(SavedFile, size, checksum)
LOCKSTEP_FIELDS(Fill::Loaded, id, step, folder, files)
LOCKSTEP_FIELDS(Fill, view, rank, source_addresses, sources, loaded)
LOCKSTEP_FIELDS(Serve, folder)
LOCKSTEP_FIELDS(Saved, generation, trouble, files)
LOCKSTEP_FIELDS(Fetch, generation, tensor, slots)
LOCKSTEP_FIELDS(Ledger, slots, last_pushes)
LOCKSTEP_FIELDS(Roster, generation, instances, tensors)
LOCKSTEP_FIELDS(Catalogue::Tensor, spec, step, files)
LOCKSTEP_FIELDS(Catalogue, folder, tensors)
#undef LOCKSTEP_FIELDS

namespace {

constexpr unsigned kFileVersion = 1;

template <class Body>
constexpr const char* kFormatOf = std::is_same_v<Body, Roster> ? "lockstep-servers" : "lockstep-tensors";

}  // namespace

template <class Body>
std::string packed(const Body& body) {
  return json_text(Json(body));
}

template <class Body>
Body unpacked(std::string_view text) {
  try {
    return parse_json(text, {}).get<Body>();
  } catch (const Json::exception& error) {
    throw failure(fmt::format("a peer sent a malformed message: {}", error.what()));
  }
}

template <class Body>
std::string as_file(const Body& body) {
  return manifest_text({kFormatOf<Body>, kFileVersion}, body);
}

template <class Body>
Body from_file(Files& files, const std::string& path) {
  try {
    return read_manifest(files, path, {kFormatOf<Body>, kFileVersion}).template get<Body>();
  } catch (const Json::exception& error) {
    throw unreadable_manifest(path, error);
  }
}

bool claims_to_be_catalogue(Files& files, const std::string& path) {
  return is_manifest(files, path, {kFormatOf<Catalogue>, kFileVersion});
}

#define LOCKSTEP_ON_THE_WIRE(Body)          \
  template std::string packed(const Body&); \
  template Body unpacked(std::string_view);
LOCKSTEP_ON_THE_WIRE(View)
LOCKSTEP_ON_THE_WIRE(Pulse)
LOCKSTEP_ON_THE_WIRE(Answer)
LOCKSTEP_ON_THE_WIRE(Greet)
LOCKSTEP_ON_THE_WIRE(Farewell)
LOCKSTEP_ON_THE_WIRE(Withdraw)
LOCKSTEP_ON_THE_WIRE(Change)
LOCKSTEP_ON_THE_WIRE(Barrier)
LOCKSTEP_ON_THE_WIRE(Access)
LOCKSTEP_ON_THE_WIRE(Enrol)
LOCKSTEP_ON_THE_WIRE(Leave)
LOCKSTEP_ON_THE_WIRE(Reach)
LOCKSTEP_ON_THE_WIRE(Add)
LOCKSTEP_ON_THE_WIRE(Drop)
LOCKSTEP_ON_THE_WIRE(Fence)
LOCKSTEP_ON_THE_WIRE(Holdings)
LOCKSTEP_ON_THE_WIRE(Settle)
LOCKSTEP_ON_THE_WIRE(Fill)
LOCKSTEP_ON_THE_WIRE(Serve)
LOCKSTEP_ON_THE_WIRE(Saved)
LOCKSTEP_ON_THE_WIRE(Fetch)
LOCKSTEP_ON_THE_WIRE(Ledger)
#undef LOCKSTEP_ON_THE_WIRE
template std::string as_file(const Roster&);
template std::string as_file(const Catalogue&);
template Roster from_file(Files&, const std::string&);
template Catalogue from_file(Files&, const std::string&);

std::string difference(const Spec& held, const Spec& asked) {
  const Json first = held;
  const Json second = asked;
  for (const auto& [key, value] : first.items()) {
    if (value != second.at(key))
      return fmt::format("{} = {}, not {}", key, json_text(value), json_text(second.at(key)));
  }
  return {};
}

const Listed* find_tensor(const std::vector<Listed>& tensors, const std::string& name) {
  const auto found =
      std::ranges::find_if(tensors, [&](const Listed& each) { return each.spec.name == name; });
  return found == tensors.end() ? nullptr : &*found;
}

Status trouble_from(const Error& error) {
  std::string text = error.where().file.empty() ? error.cause() : error.where().text() + ": " + error.cause();
  if (!error.remedy().empty()) text += "; " + error.remedy();
  return {error.kind() == Error::Kind::kBadInput ? Fault::kBadInput : Fault::kFailure, text};
}

bool is_for_directory(const Message& message) {
  const auto* request = std::get_if<message::Request>(&message);
  return request != nullptr ? request->verb.starts_with("kv.")
                            : std::holds_alternative<message::Reply>(message);
}

Slots as_list(const SlotSet& slots) {
  const Array<std::uint16_t> list = slot_list(slots);
  return {list.begin(), list.end()};
}

SlotSet as_set(const Slots& slots) { return slot_set(Array<std::uint16_t>::copy_of(slots)); }

bool survives_the_wire(const std::string& text) { return Json::parse(json_text(text)) == text; }

}  // namespace lockstep::servers
