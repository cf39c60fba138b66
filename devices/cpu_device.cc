#include <hwy/targets.h>

#include <cstdlib>
#include <cstring>

#include "base/text.h"
#include "devices/device.h"

namespace lockstep {
namespace {

constexpr const char* kIsaVariable = "LOCKSTEP_MAX_CPU_ISA";

class CpuDevice final : public Device {
 public:
  std::string kind() const override { return "cpu"; }

  std::string processor() const override {
    const std::int64_t targets = hwy::SupportedTargets();
    return "cpu/" + lower(hwy::TargetName(targets & -targets));  // The lowest bit is the best target.
  }

  Bytes allocate_bytes(std::size_t size) override { return Bytes::allocate(size); }

  void zero(const Bytes& target) override {
    if (!target.empty()) std::memset(target.data(), 0, target.size());
  }

  void copy(const Bytes& source, const Bytes& target) override {
    require(source.size() == target.size(), "a copy's ends are of one size");
    if (!target.empty()) std::memcpy(target.data(), source.data(), target.size());
  }

  Bytes upload_bytes(const Bytes& host) override { return host; }
  Bytes download_bytes(const Bytes& device) override { return device; }
  void finish() override {}
};

}  // namespace

// Highway numbers each family's targets from the best down.
void limit_instruction_set() {
  const char* limit = std::getenv(kIsaVariable);
  if (limit == nullptr || *limit == 0) return;
  const std::string name = lower(limit);
  if (name != "avx512" && name != "avx2" && name != "scalar")
    throw bad_input({kIsaVariable}, "there is no instruction set " + quoted_text(limit),
                    "use avx512, avx2 or scalar");
  if (name != "avx512") hwy::DisableTargets(name == "avx2" ? HWY_AVX2 - 1 : HWY_SSE2 - 1);
}

std::shared_ptr<Device> open_cpu() { return std::make_shared<CpuDevice>(); }

}  // namespace lockstep
