#include "job/plan/machine.h"

#include <sys/sysinfo.h>

#include <array>
#include <vector>

#include "base/text.h"
#include "devices/cgroup.h"

namespace lockstep::plan {
namespace {

struct DataSheet {
  const char* name;
  std::array<double, 3> teraflops;  // Without sparsity, by Precision.
  double memory_gb;
  double memory_gb_per_second;
  double nvlink_gb_per_second;
};

// The SXM cards.
constexpr DataSheet kDataSheets[] = {{"H100", {67, 494, 989}, 80, 3350, 450},
                                     {"H200", {67, 494, 989}, 141, 4800, 450},
                                     {"A100", {19.5, 156, 312}, 80, 2039, 300}};
constexpr double kNvlinkLatency = 5e-6;

}  // namespace

Machine named_machine(const std::string& name, Precision precision) {
  std::vector<std::string> known;
  for (const DataSheet& sheet : kDataSheets) {
    known.emplace_back(sheet.name);
    if (lower(name) != lower(sheet.name)) continue;
    const double flops = sheet.teraflops.at(static_cast<std::size_t>(precision)) * 1e12;
    const double bytes = sheet.memory_gb_per_second * 1e9;
    return {.name = sheet.name,
            .room = {UINT64_MAX, static_cast<std::uint64_t>(sheet.memory_gb * 1e9)},
            .rates = {flops, flops, flops, bytes, bytes},
            .link = {sheet.nvlink_gb_per_second * 1e9, kNvlinkLatency}};
  }
  throw bad_input({"--profile"}, "there is no profile " + quoted_text(name), suggest(name, known));
}

std::uint64_t host_memory() {
  struct sysinfo machine{};
  if (sysinfo(&machine) != 0) return UINT64_MAX;
  const std::uint64_t swap = machine.totalswap * machine.mem_unit;
  return std::min<std::uint64_t>(machine.totalram * machine.mem_unit, cgroup_memory_limit()) + swap;
}

}  // namespace lockstep::plan
