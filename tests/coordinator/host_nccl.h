#pragma once

#include <condition_variable>
#include <cstring>
#include <deque>
#include <map>
#include <mutex>
#include <set>

#include "ops/mesh/carrier.h"

namespace lockstep::testing {

// NCCL's rules between threads, over the host's memory: a send meets the receive of the same turn between the
// same two ranks, and a call returns only once all its transfers have met theirs.
class HostNccl final : public Nccl, public std::enable_shared_from_this<HostNccl> {
 public:
  enum class Fault : std::uint8_t { kNone, kError, kHang };

  std::size_t groups() const { return groups_; }
  std::size_t calls() const { return calls_; }
  void suffer(Fault fault) { fault_ = fault; }

  // As CUDA may, when it is asked for memory or a new kernel.
  void wait_for_calls_on(const Device& gpu) {
    std::unique_lock lock(mutex_);
    changed_.wait(lock, [&] { return !in_a_call_.contains(&gpu); });
  }

  std::string unique_id() override { return std::string(1, '\0') + std::to_string(++groups_); }

  std::unique_ptr<Carrier> join(const std::string& id, std::size_t rank, std::size_t /*ranks*/,
                                std::shared_ptr<Device> gpu, const Patience& patience) override {
    return std::make_unique<Rank>(shared_from_this(), id, rank, *gpu, patience.stop);
  }

  std::unique_ptr<Carrier> connect(const std::vector<std::shared_ptr<Device>>& gpus,
                                   const Patience& /*patience*/) override {
    return copying_carrier(gpus);
  }

 private:
  struct End {
    Bytes bytes;
    std::shared_ptr<std::size_t> unmet;  // Of its call.
  };
  struct Channel {
    std::deque<End> sends;
    std::deque<End> receives;
  };

  class Rank final : public Carrier {
   public:
    Rank(std::shared_ptr<HostNccl> nccl, std::string id, std::size_t rank, const Device& gpu,
         std::stop_token stop)
        : nccl_(std::move(nccl)), id_(std::move(id)), rank_(rank), gpu_(gpu), stop_(std::move(stop)) {}

    void carry(std::span<const Transfer> transfers) override {
      std::unique_lock lock(nccl_->mutex_);
      ++nccl_->calls_;
      if (nccl_->fault_ == Fault::kError) throw failure("NCCL has failed");
      const auto unmet = std::make_shared<std::size_t>(transfers.size());
      for (const Transfer& transfer : nccl_->fault_ == Fault::kHang ? transfers.first(0) : transfers) {
        require((transfer.from == rank_) != (transfer.to == rank_), "a transfer has one end here");
        Channel& channel = nccl_->channels_[{id_, transfer.from, transfer.to}];
        if (transfer.from == rank_) channel.sends.push_back({transfer.source, unmet});
        if (transfer.to == rank_) channel.receives.push_back({transfer.target, unmet});
        match(channel);
      }
      nccl_->changed_.notify_all();
      nccl_->in_a_call_.insert(&gpu_);
      const bool met = nccl_->changed_.wait(lock, stop_, [&] { return *unmet == 0; });
      nccl_->in_a_call_.erase(&gpu_);
      nccl_->changed_.notify_all();
      if (!met) throw failure("NCCL was aborted");
    }

   private:
    static void match(Channel& channel) {
      if (channel.sends.empty() || channel.receives.empty()) return;
      const End& send = channel.sends.front();
      const End& receive = channel.receives.front();
      require(send.bytes.size() == receive.bytes.size(), "a send and its receive are of one size");
      std::memcpy(receive.bytes.data(), send.bytes.data(), send.bytes.size());
      --*send.unmet;
      --*receive.unmet;
      channel.sends.pop_front();
      channel.receives.pop_front();
    }

    std::shared_ptr<HostNccl> nccl_;
    std::string id_;
    std::size_t rank_;
    const Device& gpu_;
    std::stop_token stop_;
  };

  std::atomic<std::size_t> groups_ = 0;
  std::atomic<std::size_t> calls_ = 0;
  std::atomic<Fault> fault_ = Fault::kNone;
  std::mutex mutex_;
  std::condition_variable_any changed_;
  std::set<const Device*> in_a_call_;
  std::map<std::tuple<std::string, std::size_t, std::size_t>, Channel> channels_;
};

}  // namespace lockstep::testing
