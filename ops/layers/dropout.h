#pragma once

#include "ops/graph/declaration.h"

namespace lockstep {

// A dropout layer's noise, held by the op whose kernel draws it.
class DropoutSite {
 public:
  // Takes over `next` if it is a dropout that a kernel can apply to a result of this shape, vector by vector.
  bool absorb(const Op& next, Shape result);
  bool drops() const { return noise_.threshold > 0; }
  // At this pass's step and places. Outside training it drops nothing.
  kernel::Noise at(const Pass& pass) const;

 private:
  friend class Dropout;
  kernel::Noise noise_;
};

class Dropout final : public Op {
 public:
  explicit Dropout(Declaration& declaration);

  void forward(const Pass& pass) const override;
  void backward(const Pass& pass) const override;

 private:
  friend class DropoutSite;
  DropoutSite site_;
};

}  // namespace lockstep
