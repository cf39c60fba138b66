#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <algorithm>

#include <lockstep/kv.h>
#include "transport/tls_network.h"
#include "worker/shard_server/requests.h"

namespace lockstep::servers {
namespace {

using ::testing::ElementsAre;
using ::testing::HasSubstr;

// Speaks the protocol itself to a local cluster, so that it can repeat and spoil what it says.
class RawClient : public ::testing::Test {
 protected:
  static constexpr std::uint64_t kClient = 77;

  RawClient() {
    network_->deliver_to([this](NetworkEvent event) {
      auto* received = std::get_if<Received>(&event);
      if (received == nullptr) return;
      if (const auto* response = std::get_if<Response>(&received->message)) status_ = response->status;
      if (const auto* view = std::get_if<View>(&received->message)) view_ = *view;
      loop_.stop();
    });
    directory_ = network_->connect(cluster_.connection().coordinator);
    network_->send(directory_, ClientHello{kClient});
    while (view_.generation.number == 0) loop_.run();
    server_ = network_->connect(view_.addresses.at(0));
  }

  // Returns the error, if there is one.
  std::string ask(PeerId peer, Message request) {
    status_.reset();
    network_->send(peer, std::move(request));
    while (!status_) loop_.run();
    return status_.value_or(Status{}).text;
  }

  Access push_to(const std::string& name, std::uint64_t number) const {
    return {.kind = Access::Kind::kPush,
            .generation = view_.generation,
            .tensor = find_tensor(view_.tensors, name)->id,
            .client = kClient,
            .number = number,
            .rate = find_tensor(view_.tensors, name)->spec.rate};
  }
  std::string ask(Access access, ParameterSlice slice) {
    access.slice = std::move(slice);
    return ask(server_, std::move(access));
  }

  static ParameterSlice rows(std::size_t ids, std::size_t floats) {
    return {{}, {{Array<std::uint64_t>::filled(ids, 9), Array<float>::filled(floats, -1)}}};
  }
  std::vector<float> row() const {
    std::vector<float> values(2);
    table_.pull(std::vector<std::uint64_t>{9}, values);
    return values;
  }

  kv::LocalCluster cluster_;
  kv::Client client_{cluster_};
  kv::Table table_ = client_.table("table", 2, {.optimizer = {.rate = 1}});
  kv::Tensor tensor_ = client_.tensor("tensor", 300, {.lanes = 2});
  EventLoop loop_;
  std::unique_ptr<Network> network_ =
      make_network(loop_, tls::Token::from_text(cluster_.connection().token, {}));
  PeerId directory_ = 0;
  PeerId server_ = 0;
  View view_;
  std::optional<Status> status_;
};

TEST_F(RawClient, APushThatIsSentAgainCountsOnce) {
  for (const std::uint64_t number : {1, 2, 1, 2, 3}) EXPECT_EQ(ask(push_to("table", number), rows(1, 2)), "");
  EXPECT_THAT(row(), ElementsAre(3, 3));
}

// A generation would stop every call, and its messages grow with the number of tensors.
TEST_F(RawClient, CreatingAndDroppingTakeNoNewGeneration) {
  const message::Generation generation = view_.generation;
  const kv::Table other = client_.table("other", 1, {.lanes = 1});
  std::vector<float> value(1);
  const kv::Ticket waiting = other.start_pull(std::vector<std::uint64_t>{1}, value, 1);
  client_.drop("other");
  EXPECT_THROW(waiting.wait(), kv::Lost);
  EXPECT_EQ(ask(directory_, Change{}), "");
  EXPECT_EQ(view_.generation, generation);
  EXPECT_EQ(ask(push_to("table", 1), rows(1, 2)), "");
}

TEST_F(RawClient, AdamwDecaysUnlessItIsToldNotTo) {
  const auto decay_of = [&](const char* name, const kv::Optimizer& optimizer) {
    return client_.table(name, 1, {optimizer}).options().optimizer.weight_decay;
  };
  EXPECT_EQ(decay_of("default", {.kind = "adamw"}), 0.01);
  EXPECT_EQ(decay_of("none", {.kind = "adamw", .weight_decay = 0}), 0);
  EXPECT_EQ(decay_of("adam", {.kind = "adam"}), 0);
}

TEST_F(RawClient, WhatDoesNotFitIsRefusedAndChangesNothing) {
  EXPECT_THAT(ask(push_to("table", 1), rows(1, 1)), HasSubstr("wrong size"));
  EXPECT_THAT(ask(push_to("table", 2), {}), HasSubstr("wrong shape"));
  Access lane = push_to("tensor", 3);
  lane.at_step = true;
  EXPECT_THAT(ask(lane, {{{256, Array<float>::filled(512, 1)}}}), HasSubstr("wrong size"));
  lane.lane = 2;
  EXPECT_THAT(ask(lane, {{{0, Array<float>::filled(512, 1)}}}), HasSubstr("no lane"));

  Change create{.kind = Change::Kind::kCreate, .spec = find_tensor(view_.tensors, "table")->spec};
  create.spec.name = "new";
  create.first_values = rows(2, 3);
  EXPECT_THAT(ask(directory_, create), HasSubstr("shape"));
  create.first_values = rows(2, 4);
  EXPECT_THAT(ask(directory_, create), HasSubstr("twice"));
  create.spec.width = 0;
  EXPECT_THAT(ask(directory_, create), HasSubstr("width"));
  EXPECT_THAT([&] { kv::Client({view_.addresses[0], cluster_.connection().token}); },
              ::testing::ThrowsMessage<std::invalid_argument>(HasSubstr("not the address of a coordinator")));

  EXPECT_THAT(client_.names(), ElementsAre("table", "tensor"));
  EXPECT_THAT(row(), ElementsAre(0, 0));
  EXPECT_EQ(tensor_.step(), 0);
}

}  // namespace
}  // namespace lockstep::servers
