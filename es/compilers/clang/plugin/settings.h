// What the plugin is to do, as settings.py writes it. The two files change together.
#pragma once

#include "llvm/ADT/StringMap.h"
#include "llvm/ADT/StringRef.h"
#include "llvm/ADT/Twine.h"
#include "llvm/Support/ErrorHandling.h"

#include <cstdint>
#include <cstring>
#include <string>
#include <tuple>
#include <vector>

namespace es {

// Integers and floats in the machine's own byte order; a list or a text follows its length.
class Reader {
public:
  explicit Reader(llvm::StringRef Data) : Rest(Data) {}

  template <typename T = int64_t> T number() {
    T Value;
    std::memcpy(&Value, take(sizeof(T)).data(), sizeof(T));
    return Value;
  }

  template <typename T> std::vector<T> numbers() {
    std::vector<T> Values(number());
    for (T &Value : Values)
      Value = number<T>();
    return Values;
  }

  template <typename T> std::vector<T> records() {
    std::vector<T> Values;
    for (int64_t Left = number(); Left > 0; --Left)
      Values.emplace_back(*this);
    return Values;
  }

  llvm::StringRef text() { return take(number()); }

  std::vector<llvm::StringRef> texts() {
    std::vector<llvm::StringRef> Values(number());
    for (llvm::StringRef &Value : Values)
      Value = text();
    return Values;
  }

private:
  llvm::StringRef take(size_t Size) {
    if (Size > Rest.size())
      llvm::report_fatal_error("es-inliner: the plugin's settings are cut short", false);
    llvm::StringRef Taken = Rest.take_front(Size);
    Rest = Rest.drop_front(Size);
    return Taken;
  }

  llvm::StringRef Rest;
};

// Each record below reads its members in the order in which they are declared.

struct Feature {
  explicit Feature(Reader &In)
      : Name(In.text()), Boundaries(In.numbers<int64_t>()), Tables(In.numbers<float>()),
        Linear(In.numbers<float>()) {}
  llvm::StringRef Name;
  std::vector<int64_t> Boundaries;
  std::vector<float> Tables; // One after another, each with an entry per bucket.
  std::vector<float> Linear; // Empty, or mean and scale.
};

// What the whole link shows of each callee.
struct LinkFacts {
  struct Row {
    llvm::StringRef Source;
    size_t Start; // In `Values`.
  };
  explicit LinkFacts(Reader &In)
      : Names(In.texts()), Keys(In.text()), Values(In.numbers<int64_t>()) {
    llvm::StringRef Rest = Keys, Callee, Source;
    for (size_t Start = 0; Start < Values.size(); Start += Names.size()) {
      std::tie(Callee, Rest) = Rest.split('\0');
      std::tie(Source, Rest) = Rest.split('\0');
      ByCallee[Callee].push_back({Source, Start});
    }
  }
  std::vector<llvm::StringRef> Names; // Of the features. Empty where the network reads none.
  llvm::StringRef Keys;               // Each callee's name and source, with NULs between.
  std::vector<int64_t> Values;
  llvm::StringMap<std::vector<Row>> ByCallee;
};

struct Network {
  explicit Network(Reader &In)
      : Features(In.records<Feature>()), Layers(In.numbers<int64_t>()),
        Weights(In.numbers<float>()), PriorFeature(In.text()), PriorBelow(In.number()),
        PriorMargin(In.number<float>()), GrowthLimit(In.number()), MemoryUnits(In.number()),
        MemoryDepth(In.number()), Facts(In) {}
  std::vector<Feature> Features;
  std::vector<int64_t> Layers; // Empty where the compiler decides.
  std::vector<float> Weights;
  llvm::StringRef PriorFeature; // Empty where there is no prior.
  int64_t PriorBelow;
  float PriorMargin;
  int64_t GrowthLimit; // 0 for LLVM's own.
  size_t MemoryUnits;  // 0 where there is no memory.
  size_t MemoryDepth;
  LinkFacts Facts;
};

struct Decision {
  explicit Decision(Reader &In)
      : Caller(In.text()), CallerSource(In.text()), Callee(In.text()), CalleeSource(In.text()),
        Inline(In.number()) {}
  llvm::StringRef Caller; // Empty for every caller.
  llvm::StringRef CallerSource, Callee, CalleeSource;
  bool Inline;
};

struct Settings {
  explicit Settings(Reader In)
      : Guarded(In.number()), AllLevels(In.number()), SparesC(In.number()),
        LibraryOnly(In.number()), Source(In.text()), TracePath(In.text()), TraceSites(In.number()),
        TraceRows(In.number()), Net(In), Decisions(In.records<Decision>()) {
    for (const Decision &Each : Decisions)
      ByNames[(Each.Caller + "\n" + Each.Callee).str()].push_back(&Each);
  }
  bool Guarded;     // Leave named sections, and code built for speed, to the compiler.
  bool AllLevels;   // But not code built for speed.
  bool SparesC;     // And leave C files to it too.
  bool LibraryOnly; // And LTO, and files that are not mostly the standard library's code.
  llvm::StringRef Source, TracePath;
  bool TraceSites, TraceRows;
  Network Net;
  std::vector<Decision> Decisions; // The most specific last.
  llvm::StringMap<std::vector<const Decision *>> ByNames;
};

} // namespace es
