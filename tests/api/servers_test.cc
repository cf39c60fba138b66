#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <algorithm>

#include <lockstep/kv.h>
#include "coordinator/directory/settling.h"
#include "transport/tls_network.h"

namespace lockstep::servers {
namespace {

using ::testing::ElementsAre;
using ::testing::HasSubstr;

Holdings holding(std::uint64_t step, std::uint64_t reach, const Slots& slots) {
  return {{}, {{1, step, reach, slots}}};
}

TEST(Settlement, FinishesAStepThatAnyAppliedOrAllHaveAndNoOther) {
  const std::vector<Listed> tensors{{1, {.lanes = 2}}};
  const auto step_of = [&](const std::vector<Holdings>& reports) {
    return find_settlement(tensors, reports).steps.at(1);
  };
  EXPECT_EQ(step_of({holding(5, 5, {0}), holding(4, 5, {1})}), 5);
  EXPECT_EQ(step_of({holding(4, 6, {0}), holding(4, 5, {1})}), 5);
  EXPECT_EQ(step_of({holding(4, 5, {0}), holding(4, 4, {1})}), 4);
  EXPECT_EQ(step_of({holding(4, 5, {0}), holding(0, 0, {}), Holdings{}}), 5) << "newcomers have no say";
}

TEST(Settlement, KeepsOnlySlotsThatHaveEveryTensorAtItsStep) {
  const std::vector<Listed> tensors{{1, {.lanes = 1}}, {2, {}}};
  const std::vector<Holdings> reports{{{}, {{1, 5, 5, {0, 1}}, {2, 9, 0, {1, 2}}}},
                                      {{}, {{1, 4, 4, {3}}, {2, 9, 0, {3}}}},
                                      {{}, {{1, 5, 5, {4}}}},
                                      {{}, {{1, 5, 5, {5}}, {2, 7, 0, {5}}}}};
  const Settlement settlement = find_settlement(tensors, reports);
  std::vector<Slots> kept(reports.size());
  std::ranges::transform(settlement.keep, kept.begin(), as_list);
  EXPECT_THAT(kept, ElementsAre(Slots{1}, Slots{}, Slots{}, Slots{5}));
  EXPECT_EQ(settlement.steps.at(2), 9);
}

// Speaks the protocol itself to a local cluster, so that it can repeat and spoil what it says.
class RawClient : public ::testing::Test {
 protected:
  static constexpr std::uint64_t kClient = 77;

  RawClient() {
    network_->deliver_to([this](NetworkEvent event) {
      auto* received = std::get_if<Received>(&event);
      if (received == nullptr) return;
      if (const auto* reply = std::get_if<message::Reply>(&received->message)) {
        if (reply->id == last_id_) answer_ = unpacked<Answer>(reply->body);
      } else {
        dispatch<View>(std::get<message::Request>(received->message),
                       [&](View view) { view_ = std::move(view); });
      }
      loop_.stop();
    });
    directory_ = network_->connect(cluster_.connection().coordinator);
    send(*network_, directory_, Greet{kClient});
    while (view_.generation == 0) loop_.run();
    server_ = network_->connect(view_.addresses.at(0));
  }

  Answer ask(PeerId peer, std::string_view verb, std::string arguments,
             std::vector<ParameterSlice> portions = {}) {
    answer_.reset();
    network_->send(
        peer, message::Request{++last_id_, std::string(verb), std::move(arguments), std::move(portions)});
    while (!answer_) loop_.run();
    return answer_.value_or(Answer{});
  }

  Access push_to(const std::string& name, std::uint64_t number) const {
    return {.kind = Access::Kind::kPush,
            .generation = view_.generation,
            .tensor = find_tensor(view_.tensors, name)->id,
            .client = kClient,
            .number = number};
  }
  Answer ask(const Access& access, const ParameterSlice& portion) {
    return ask(server_, Access::kVerb, packed(access), {portion});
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
  std::unique_ptr<Network> network_ = make_network(loop_, Token::from_text(cluster_.connection().token, {}));
  PeerId directory_ = 0;
  PeerId server_ = 0;
  View view_;
  std::uint64_t last_id_ = 0;
  std::optional<Answer> answer_;
};

TEST_F(RawClient, APushThatIsSentAgainCountsOnce) {
  for (const std::uint64_t number : {1, 2, 1, 2, 3})
    EXPECT_FALSE(ask(push_to("table", number), rows(1, 2)).trouble);
  EXPECT_THAT(row(), ElementsAre(3, 3));
}

// A generation would stop every call, and its messages grow with the number of tensors.
TEST_F(RawClient, CreatingAndDroppingTakeNoNewGeneration) {
  const std::uint64_t generation = view_.generation;
  const kv::Table other = client_.table("other", 1, {.lanes = 1});
  std::vector<float> value(1);
  const kv::Ticket waiting = other.start_pull(std::vector<std::uint64_t>{1}, value, 1);
  client_.drop("other");
  EXPECT_THROW(waiting.wait(), kv::Lost);
  EXPECT_FALSE(ask(directory_, Change::kVerb, packed(Change{})).trouble);
  EXPECT_EQ(view_.generation, generation);
  EXPECT_FALSE(ask(push_to("table", 1), rows(1, 2)).trouble);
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
  const auto refusal = [&](const Access& access, const ParameterSlice& portion) {
    return ask(access, portion).trouble.text;
  };
  EXPECT_THAT(refusal(push_to("table", 1), rows(1, 1)), HasSubstr("wrong size"));
  EXPECT_THAT(refusal(push_to("table", 2), {}), HasSubstr("wrong shape"));
  Access lane = push_to("tensor", 3);
  lane.at_step = true;
  EXPECT_THAT(refusal(lane, {{{256, Array<float>::filled(512, 1)}}}), HasSubstr("wrong size"));
  lane.lane = 2;
  EXPECT_THAT(refusal(lane, {{{0, Array<float>::filled(512, 1)}}}), HasSubstr("no lane"));
  lane.kind = static_cast<Access::Kind>(9);
  EXPECT_THAT(refusal(lane, {}), HasSubstr("unknown kind"));
  EXPECT_THAT(ask(server_, Access::kVerb, "{").trouble.text, HasSubstr("malformed"));
  EXPECT_THAT(ask(server_, Fence::kVerb, packed(Fence{9})).trouble.text, HasSubstr("not its coordinator's"));

  Change create{.kind = Change::Kind::kCreate, .spec = find_tensor(view_.tensors, "table")->spec};
  create.spec.name = "new";
  EXPECT_THAT(ask(directory_, Change::kVerb, packed(create), {rows(2, 3)}).trouble.text, HasSubstr("shape"));
  EXPECT_THAT(ask(directory_, Change::kVerb, packed(create), {rows(2, 4)}).trouble.text, HasSubstr("twice"));
  create.spec.width = 0;
  EXPECT_THAT(ask(directory_, Change::kVerb, packed(create)).trouble.text, HasSubstr("width"));
  EXPECT_THAT(ask(directory_, Reach::kVerb, packed(Reach{})).trouble.text, HasSubstr("out of place"));
  EXPECT_THAT([&] { kv::Client({view_.addresses[0], cluster_.connection().token}); },
              ::testing::ThrowsMessage<std::invalid_argument>(HasSubstr("not the address of a coordinator")));

  EXPECT_THAT(client_.names(), ElementsAre("table", "tensor"));
  EXPECT_THAT(row(), ElementsAre(0, 0));
  EXPECT_EQ(tensor_.step(), 0);
}

}  // namespace
}  // namespace lockstep::servers
