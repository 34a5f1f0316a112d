// The arithmetic of es/policy/arithmetic.py.
#pragma once

#include "settings.h"

#include "llvm/ADT/STLFunctionalExtras.h"

#include <algorithm>
#include <cmath>

namespace es {

constexpr float MemoryGain = 4;

// A network bound to the places where the compiler keeps its features. It serves one module.
class BoundNetwork {
public:
  // `Find` gives null for a feature that the compiler lacks.
  BoundNetwork(const Network &Net, llvm::function_ref<const int64_t *(llvm::StringRef)> Find)
      : Net(Net), Recalled(Net.MemoryUnits), Contents(Net.MemoryUnits) {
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

  // Fills Sums from Values, and returns the weights of the next layer.
  const float *sum(const float *Weights, size_t Width) {
#pragma clang fp contract(off)
    const float *Bias = Weights + Values.size() * Width;
    Sums.assign(Bias, Bias + Width);
    for (float Value : Values) {
      if (Value != 0)
        for (size_t Output = 0; Output < Width; ++Output)
          Sums[Output] += Value * Weights[Output];
      Weights += Width;
    }
    return Bias + Width;
  }

  // Advances the memory, and appends its output to Values.
  const float *remember(const float *Weights) {
#pragma clang fp contract(off)
    auto Squashed = [](float Value) { return Value / (1 + std::fabs(Value)); };
    size_t Units = Net.MemoryUnits;
    Values.insert(Values.end(), Recalled.begin(), Recalled.end());
    Weights = sum(Weights, 4 * Units);
    for (size_t Unit = 0; Unit < Units; ++Unit) {
      auto Gate = [&](size_t Index) { return (Squashed(Sums[Index * Units + Unit]) + 1) / 2; };
      Contents[Unit] = Gate(1) * Contents[Unit] + Gate(0) * Squashed(Sums[3 * Units + Unit]);
      Recalled[Unit] = Gate(2) * Squashed(Contents[Unit]) * MemoryGain;
    }
    std::copy(Recalled.begin(), Recalled.end(), Values.end() - Units);
    return Weights;
  }

  float score() {
    readInputs();
    const float *Weights = Net.Weights.data();
    for (size_t Depth = 0; Depth < Net.Layers.size(); ++Depth) {
      if (Depth > 0)
        for (float &Value : Values)
          Value = Value <= 0 ? 0 : Value;
      if (Net.MemoryUnits && Depth == Net.MemoryDepth)
        Weights = remember(Weights);
      Weights = sum(Weights, Net.Layers[Depth]);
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
  std::vector<float> Recalled, Contents; // The memory's state.
};

} // namespace es
