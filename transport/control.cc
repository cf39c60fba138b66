#include "transport/control.h"

#include <capnp/message.h>
#include <capnp/serialize.h>

#include <algorithm>

#include "transport/messages/protocol.capnp.h"

namespace lockstep::control {
namespace {

void write(wire::Control::Builder out, const Greeting& greeting) {
  wire::Greeting::Builder body = out.initGreeting();
  body.setVersion(greeting.version);
  body.setLocality(greeting.media.locality);
  body.setRdma(greeting.media.rdma);
  body.setTcp(greeting.media.tcp);
}

void write(wire::Control::Builder out, const Offer& offer) {
  wire::Offer::Builder body = out.initOffer();
  body.setAddress(kj::arrayPtr(offer.address.data(), offer.address.size()).asBytes());
  body.setKey({offer.key.data(), offer.key.size()});
}

void write(wire::Control::Builder out, Declined /*none*/) { out.setDeclined(); }
void write(wire::Control::Builder out, Heard /*none*/) { out.setHeard(); }
void write(wire::Control::Builder out, Switched /*none*/) { out.setSwitched(); }

Control read(wire::Control::Reader in) {
  if (in.isGreeting()) {
    const wire::Greeting::Reader body = in.getGreeting();
    return Greeting{body.getVersion(), {body.getLocality(), body.getRdma(), body.getTcp()}};
  }
  if (in.isOffer()) {
    const capnp::Data::Reader address = in.getOffer().getAddress();
    const capnp::Data::Reader key = in.getOffer().getKey();
    Offer offer{{address.begin(), address.end()}};
    if (address.size() == 0 || key.size() != offer.key.size()) throw failure("malformed offer");
    std::ranges::copy(key, offer.key.begin());
    return offer;
  }
  if (in.isDeclined()) return Declined{};
  if (in.isHeard()) return Heard{};
  if (in.isSwitched()) return Switched{};
  throw failure("malformed control frame: its kind is unknown");
}

}  // namespace

Bytes encode(const Control& control) {
  capnp::MallocMessageBuilder builder(64);
  std::visit([&](const auto& body) { write(builder.initRoot<wire::Control>(), body); }, control);
  const kj::Array<capnp::word> words = capnp::messageToFlatArray(builder);
  return Bytes::copy_of(words.begin(), words.asBytes().size());
}

Control decode(const Bytes& frame) {
  try {
    capnp::FlatArrayMessageReader reader(
        {reinterpret_cast<const capnp::word*>(frame.data()), frame.size() / sizeof(capnp::word)});
    return read(reader.getRoot<wire::Control>());
  } catch (const kj::Exception& exception) {
    throw failure(std::string("malformed control frame: ") + exception.getDescription().cStr());
  }
}

}  // namespace lockstep::control
