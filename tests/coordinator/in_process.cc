#include "tests/coordinator/in_process.h"

#include "coordinator/job/coordinator.h"
#include "data/loading/load.h"
#include "job/defaults.h"
#include "transport/tls_network.h"
#include "worker/trainer/worker.h"

namespace lockstep::testing {
namespace {

// Offloaded work takes its turn on the loop, so that nothing runs while a fenced device lets a kernel in.
class OneThread final : public Runtime {
 public:
  EventLoop loop;

  Moment now() const override { return loop.now(); }
  void post(Task task) override { loop.post(std::move(task)); }
  void after(Duration delay, Task task) override { loop.after(delay, std::move(task)); }
  std::unique_ptr<WorkQueue> make_queue(const std::string& /*name*/) override {
    return std::make_unique<Queue>(loop);
  }
  std::uint64_t random() override { return 0; }
  storage::Files& files() override { return loop.files(); }

 private:
  struct Queue final : WorkQueue {
    explicit Queue(EventLoop& target) : loop(target) {}
    void push(Task task) override { loop.post(std::move(task)); }
    EventLoop& loop;
  };
};

}  // namespace

JobOrder order_for(Job job) {
  const Dataset dataset = data::loading::load_dataset(job.data);
  const ModelSpec model = design_model(job, dataset.schema);
  complete_job(job, dataset, *model.graph(0));
  JobOrder order{1, job, model, dataset.train->locator(), dataset.train->size(), dataset.train_digest};
  if (dataset.valid)
    order.valid = {dataset.valid->locator(), dataset.valid->size(), true, dataset.valid_digest};
  return order;
}

checkpoint::Checkpoint train(const JobOrder& order, const DeviceGroup& devices) {
  OneThread runtime;
  const tls::Token token = tls::Token::generate();
  Engine on_host(runtime, cpu_kernels(), 1);
  Engine on_device(runtime, devices, 1, {});
  event::Ended ended;
  const auto end = [&](const event::Ended& how) {
    ended = how;
    runtime.loop.stop();
  };

  std::vector<std::unique_ptr<Network>> networks;
  Network& network = *networks.emplace_back(make_network(runtime.loop, token));
  const auto coordinator = std::make_shared<Coordinator>(
      runtime, network, on_host, open_journal(":memory:"), [&](const JobEvent& event) {
        if (const auto* how = std::get_if<event::Ended>(&event)) end(*how);
      });
  network.deliver_to(coordinator->address<NetworkEvent>());
  const Worker::Settings settings{"worker", network.listen("127.0.0.1:0"), "127.0.0.1:0"};
  coordinator->tell(Coordinator::Open{order});
  std::vector<std::shared_ptr<Worker>> workers;
  while (workers.size() < order.job.cluster.workers) {
    workers.push_back(std::make_shared<Worker>(
        runtime, *networks.emplace_back(make_network(runtime.loop, token)), on_device, settings,
        [&](const Worker::Left& left) { end({.error = left.error}); }));
    workers.back()->tell(Worker::Join{});
  }
  runtime.loop.run();
  if (ended.error) throw Error(*ended.error);
  return ended.checkpoint.value_or(checkpoint::Checkpoint{});
}

}  // namespace lockstep::testing
