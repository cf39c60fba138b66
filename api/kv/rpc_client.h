#pragma once

#include <set>

#include "api/kv/call.h"
#include "replication/uplink.h"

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

  // `control` leads to the directory, and `network` to the servers.
  RpcClient(Runtime& runtime, const Address<Crashed>& supervisor, Network& control, Network& network,
            std::string directory, Listener& listener);

  void on(Open open);
  void on(const Start& start);
  void on(const Cancel& cancel);
  void on(FromDirectory from);
  void on(NetworkEvent event);

  // Unless a push is still on its way, it tells all that it will send nothing again.
  void say_goodbye();

 private:
  struct Pending {
    std::shared_ptr<Call> call;
    std::uint64_t number = 0;
    Moment started_at;
    std::set<std::size_t> missing;  // The ranks that are still to respond.
    // The listener has been told. A lane's push is kept beyond that, until its step is committed, since a new
    // generation forgets it.
    bool is_done = false;
  };
  // By the id of its latest request. All are sent again in order, so that is also the order of their numbers.
  using PendingCalls = std::map<std::uint64_t, Pending>;

  replication::Uplink::Handlers uplink_handlers();
  void ask_directory(const Pending& pending);
  void from_directory(Message message);
  void route_by(View view);
  void take_view(View view);
  void drop_tensor(std::uint64_t id);

  void dispatch_to_servers(Pending pending);
  void ask_server(std::uint64_t request, const Pending& pending, std::size_t rank);
  void from_server(std::size_t rank, Response response);
  void mend_links();
  // Servers may have forgotten that they had it.
  bool is_too_old(const Pending& pending) const;

  void pass_on(const StillWaiting& news, const PendingCalls& calls);
  void withdraw(std::uint64_t request, const Pending& pending);
  void conclude(Pending& pending, const Status& status = {});

  Network& control_;
  Network& network_;
  Listener& listener_;
  std::uint64_t client_;
  std::shared_ptr<replication::Uplink> directory_;

  std::shared_ptr<const Routing> routing_;
  std::map<std::string, PeerId> links_;  // By address; 0 while it is broken.
  std::string broken_link_;

  std::uint64_t last_request_ = 0;
  PendingCalls for_directory_;
  PendingCalls for_servers_;
};

}  // namespace lockstep::servers
