#include "transport/ucx/ucx_context.h"

#include <dlfcn.h>
#include <fmt/format.h>
#include <ucm/api/ucm.h>
#include <ucs/debug/debug.h>
#include <ucs/debug/log_def.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <csignal>
#include <cstdio>
#include <cstdlib>
#include <memory>
#include <string>
#include <vector>

#include "base/error.h"
#include "base/log.h"

namespace lockstep::ucx {
namespace {

bool user_sets(const std::string& name) { return std::getenv(("UCX_" + name).c_str()) != nullptr; }

ucs_log_func_rc_t forward_log(const char* /*file*/, unsigned /*line*/, const char* /*function*/,
                              ucs_log_level_t level, const ucs_log_component_config_t* /*component*/,
                              const char* format, va_list arguments) {
  std::array<char, 1024> text{};
  static_cast<void>(std::vsnprintf(text.data(), text.size(), format, arguments));
  // UCX calls a lost peer an error, which the program reports in its own words.
  const bool wanted = level == UCS_LOG_LEVEL_FATAL || level == UCS_LOG_LEVEL_PRINT || user_sets("LOG_LEVEL");
  (wanted ? log_line : log_debug)(fmt::format("ucx: {}", text.data()));
  return UCS_LOG_FUNC_RC_STOP;
}

// As it loads, UCX takes SIGHUP and aims its log at standard output. This undoes both before main() can
// install handlers of its own.
[[gnu::constructor]] void take_back_process() {
  if (!user_sets("LOG_FILE")) ucs_log_push_handler(forward_log);
  if (!user_sets("DEBUG_SIGNO")) ucs_debug_disable_signal(SIGHUP);
}

struct Setting {
  const char* name;
  std::string value;
  // The variables by which a site may decide it instead. With none, safety or the protocol rests on it.
  std::vector<std::string> yields_to;
};

std::vector<Setting> settings_of(Medium medium, const sockets::SocketAddress& local,
                                 const std::string& queue_folder) {
  if (medium == Medium::kSharedMemory) {
    // A queue needs one buffer more than it has slots. With all in one segment, a peer attaches just once.
    constexpr int kQueueSlots = 32;
    return {{"NET_DEVICES", "all"},
            {"POSIX_ALLOC", "md"},
            {"POSIX_DIR", queue_folder},
            {"POSIX_USE_PROC_LINK", "y"},
            {"POSIX_FIFO_SIZE", std::to_string(kQueueSlots)},
            {"POSIX_FIFO_ELEM_SIZE", "128"},
            {"POSIX_RX_BUFS_GROW", std::to_string(kQueueSlots + 1)},
            // With room for headers.
            {"POSIX_SEG_SIZE", std::to_string(UcxContext::kSlotBytes + 128)}};
  }
  if (medium == Medium::kRdma) {
    // Huge pages would come as System V segments. And each worker has one peer, so short queues do.
    return {{"ALLOC", "thp,md,mmap,heap"}, {"IB_RX_QUEUE_LEN", "256", {"IB_RX_QUEUE_LEN"}}};
  }
  return {
      {"ALLOC", "thp,mmap,heap"},
      {"NET_DEVICES", local.interface(), {"NET_DEVICES"}},
      {"TCP_AF_PRIO", local.family() == AF_INET ? "inet" : "inet6", {"TCP_AF_PRIO", "NET_DEVICES"}},
      {"TCP_BRIDGE_ENABLE", "y", {"TCP_BRIDGE_ENABLE"}},
      {"TCP_CONN_NB", "y"},
      // UCX tries a range that is full for ever.
      {"TCP_PORT_RANGE", "0"},
      // With UCX's 8 KiB, large payloads move at a quarter of the speed.
      {"TCP_TX_SEG_SIZE", "256K"},
      {"TCP_RX_SEG_SIZE", "256K"},
  };
}

}  // namespace

void check_ucx(ucs_status_t status, std::string_view action) {
  if (status != UCS_OK) throw failure(fmt::format("cannot {}: {}", action, ucs_status_string(status)));
}

UcxContext::UcxContext(Medium medium, const sockets::SocketAddress& local, const std::string& queue_folder)
    : medium_(medium) {
  ucp_config_t* config = nullptr;
  check_ucx(ucp_config_read(nullptr, nullptr, &config), "read the UCX_* variables");
  const std::unique_ptr<ucp_config_t, void (*)(ucp_config_t*)> owner(config, ucp_config_release);
  std::vector<Setting> settings = settings_of(medium, local, queue_folder);
  settings.push_back({"TLS", ucx_transports(medium)});
  settings.push_back({"ALLOC_PRIO", "mmap,heap"});
  settings.push_back({"MEMTYPE_CACHE", "n"});
  // Choosing the best protocol for each size takes some 9,000 system calls at each end of a new connection.
  settings.push_back({"PROTO_ENABLE", "n"});
  for (const auto& [name, value, yields_to] : settings) {
    if (std::ranges::none_of(yields_to, user_sets))
      check_ucx(ucp_config_modify(config, name, value.c_str()), fmt::format("set UCX_{}", name));
  }
  const ucp_params_t params{.field_mask = UCP_PARAM_FIELD_FEATURES,
                            .features = UCP_FEATURE_AM | UCP_FEATURE_WAKEUP};
  check_ucx(ucp_init(&params, config, &context_), "start UCX");
}

}  // namespace lockstep::ucx

// Stands in for UCX's own function, which UCX calls as it loads, before any setting of ours could apply.
// Its hooks on mmap and malloc take 0.4 s to install, and only RDMA's registration cache needs them.
extern "C" void ucm_set_global_opts(const ucm_global_config_t* ucm_opts) {
  ucm_global_config_t options = *ucm_opts;
  if (!lockstep::ucx::user_sets("MEM_EVENTS") && access("/dev/infiniband", F_OK) != 0)
    options.enable_events = 0;
  reinterpret_cast<decltype(&ucm_set_global_opts)>(dlsym(RTLD_NEXT, "ucm_set_global_opts"))(&options);
}
