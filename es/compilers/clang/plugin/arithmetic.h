// The arithmetic of es/policy/arithmetic.py.
#pragma once

#include "settings.h"

#include "llvm/ADT/STLFunctionalExtras.h"

#include <algorithm>

namespace es {

// A network bound to the places where the compiler keeps its features.
class BoundNetwork {
public:
  // `Find` gives null for a feature that the compiler lacks.
  BoundNetwork(const Network &Net, llvm::function_ref<const int64_t *(llvm::StringRef)> Find)
      : Net(Net) {
    auto Need = [&](llvm::StringRef Name) {
      if (const int64_t *Place = Find(Name))
        return Place;
      llvm::report_fatal_error(
          "es-inliner: the policy reads " + Name + ", which this compiler does not supply", false);
    };
    for (const Feature &Each : Net.Features)
      Places.push_back(Need(Each.Name));
    if (!Net.PriorFeature.empty())
      PriorPlace = Need(Net.PriorFeature);
  }

  bool decide() { return score() > 0; }

private:
  void readInputs() {
    Values.clear();
    for (size_t Index = 0; Index < Places.size(); ++Index) {
      const Feature &Each = Net.Features[Index];
      const auto &Edges = Each.Boundaries;
      int64_t Raw = *Places[Index];
      size_t Bucket = std::upper_bound(Edges.begin(), Edges.end(), Raw) - Edges.begin();
      for (size_t At = Bucket; At < Each.Tables.size(); At += Edges.size() + 1)
        Values.push_back(Each.Tables[At]);
      if (!Each.Linear.empty())
        Values.push_back((static_cast<float>(Raw) - Each.Linear[0]) * Each.Linear[1]);
    }
  }

  float score() {
#pragma clang fp contract(off)
    readInputs();
    const float *Weights = Net.Weights.data();
    for (size_t Depth = 0; Depth < Net.Layers.size(); ++Depth) {
      size_t Width = Net.Layers[Depth];
      const float *Bias = Weights + Values.size() * Width;
      Sums.assign(Bias, Bias + Width);
      for (float Value : Values) {
        // After ReLU a negative input adds only zeros.
        if (Depth == 0 || !(Value <= 0))
          for (size_t Output = 0; Output < Width; ++Output)
            Sums[Output] += Value * Weights[Output];
        Weights += Width;
      }
      Weights += Width;
      Values.swap(Sums);
    }
    float Score = Values.size() == 2 ? Values[1] - Values[0] : Values[0];
    if (PriorPlace)
      Score += *PriorPlace < Net.PriorBelow ? Net.PriorMargin : -Net.PriorMargin;
    return Score;
  }

  const Network &Net;
  std::vector<const int64_t *> Places;
  const int64_t *PriorPlace = nullptr;
  std::vector<float> Values, Sums;
};

} // namespace es
