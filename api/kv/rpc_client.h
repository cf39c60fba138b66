#pragma once

#include <set>

#include "api/kv/call.h"

namespace lockstep::servers {

// The actor that takes a client's calls to the servers and the directory, and sends them again whenever a
// connection or a generation ends. It has no deadlines: those are for whoever waits.
class RpcClient : public Actor<RpcClient> {
 public:
  // Whoever waits for the calls. It is told on the actor's thread.
  class Listener {
   public:
    virtual ~Listener() = default;
    virtual void on_routing(std::shared_ptr<const Routing> routing) = 0;
    // The directory is there, and says whether servers are busy with long work.
    virtual void on_progress(bool moving, bool saving) = 0;
    // What keeps every call waiting, if anything is known to.
    virtual void on_holdup(std::string holdup) = 0;
    // What this call is waiting for.
    virtual void on_news(Call& call, std::string news) = 0;
    virtual void on_done(const std::shared_ptr<Call>& call, const Status& status) = 0;
  };

  struct Open {};
  struct Tick {};
  struct Start {
    std::shared_ptr<Call> call;
  };
  // Nobody waits for it any more.
  struct Cancel {
    std::shared_ptr<Call> call;
  };
  struct FromDirectory {
    NetworkEvent event;
  };

  RpcClient(Runtime& runtime, Address<Crashed> supervisor, Network& control, Network& network,
            std::string directory, Listener& listener);

  void on(Open open);
  void on(Tick tick);
  void on(const Start& start);
  void on(const Cancel& cancel);
  void on(FromDirectory from);
  void on(NetworkEvent event);

  void say_farewell();

 private:
  struct Errand {
    std::shared_ptr<Call> call;
    std::uint64_t number = 0;
    Moment started_at;
    std::set<std::size_t> missing;  // The ranks that are still to answer.
    // Every server has had it. A lane's push is kept until its step is committed, since a new generation
    // forgets it.
    bool delivered = false;
  };
  // By the id of its latest request. All are sent again in order, so that is also the order of their numbers.
  using Errands = std::map<std::uint64_t, Errand>;

  void dial();
  void lose_directory(const std::string& cause, bool refused = false);
  void route_by(View view);
  void take(View view);
  void take(const Add& add);
  void take(const Drop& drop);
  void take(const Pulse& pulse);
  void take(const Leave& leave);
  void ask_directory(std::uint64_t id, const Errand& errand);
  void dispatch_to_servers(Errand errand);
  void ask_server(std::uint64_t id, const Errand& errand, std::size_t rank);
  void mend_links();
  // Servers may have forgotten that they had it.
  bool is_too_old(const Errand& errand) const;
  void hear(std::uint64_t id, std::optional<std::size_t> rank, const Answer& said,
            std::vector<ParameterSlice>& portions);
  void withdraw(std::uint64_t id, const Errand& errand);
  void conclude(Errand& errand, const Status& trouble = {});

  Network& control_;
  Network& network_;
  std::string address_;
  Listener& listener_;
  std::uint64_t client_;

  PeerId directory_ = 0;
  unsigned silence_ = 0;
  std::shared_ptr<const Routing> routing_;
  std::map<std::string, PeerId> links_;  // By address; 0 while it is broken.
  std::string broken_link_;

  std::uint64_t last_id_ = 0;
  Errands for_directory_;
  Errands for_servers_;
};

}  // namespace lockstep::servers
