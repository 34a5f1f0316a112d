// Which calls the policy decides, and which source file each function came from.
#pragma once

#include "names.h"

#include "llvm/ADT/SmallString.h"
#include "llvm/ADT/StringSet.h"
#include "llvm/IR/InstIterator.h"
#include "llvm/IR/InstrTypes.h"
#include "llvm/IR/Module.h"
#include "llvm/Support/FileSystem.h"
#include "llvm/Support/Path.h"

namespace es {

// Whether the user chose the function's section. The rule is that of is_named_section in facts.py.
inline bool inNamedSection(const llvm::Function &F) {
  llvm::StringRef Section = F.getSection();
  return !F.isDeclaration() && !Section.starts_with("__TEXT,__StaticInit") &&
         !llvm::is_contained(
             {"", ".text", ".text.startup", ".text.exit", ".text.hot", ".text.unlikely"}, Section);
}

inline bool isMostlyLibrary(const llvm::Module &M) {
  int64_t Lead = 0;
  for (const llvm::Function &F : M)
    if (!F.isDeclaration())
      Lead += isLibraryName(llvm::GlobalValue::dropLLVMManglingEscape(F.getName())) ? 1 : -1;
  return Lead > 0;
}

class Scope {
public:
  Scope(llvm::Module &M, const Settings &Given, bool AtLink) : M(M), Given(Given), AtLink(AtLink) {
    llvm::SmallString<256> Path(Given.Source.empty() ? M.getSourceFileName() : Given.Source);
    std::replace(Path.begin(), Path.end(), '\\', '/');
    // A compiler started in the source's own folder is told the file name alone.
    bool Resolve = Given.Source.empty() && !AtLink && !llvm::sys::fs::make_absolute(Path);
    llvm::sys::path::remove_dots(Path, Resolve);
    Source = Path.str();
    if (Given.Guarded && AtLink)
      fenceNamedSections();
  }

  // Tells the link that the policy covers these functions, and where the local ones came from.
  void markForLink() {
    // A real build's bitcode must not depend on where its checkout lies.
    llvm::StringRef Shown = Given.Source.empty() ? longestNamedSuffix(Given, Source) : Source;
    for (llvm::Function &F : M)
      if (!F.isDeclaration())
        F.addFnAttr(Mark, F.hasLocalLinkage() ? Shown : "");
  }

  bool covers(const llvm::CallBase &Call) const {
    if (!Given.Guarded || !AtLink)
      return true;
    const llvm::Function &Caller = *Call.getCaller();
    // Without a mark, the link knows neither -O2 from -O3 nor the language, and goes by signs.
    bool SeemsFit = (Given.AllLevels || Caller.hasOptSize()) &&
                    (!Given.SparesC || Caller.getName().starts_with("_Z"));
    return (Caller.hasFnAttribute(Mark) || SeemsFit) && !Fenced.contains(Caller.getName()) &&
           !Fenced.contains(Call.getCalledFunction()->getName());
  }

  std::optional<bool> decision(const llvm::CallBase &Call) const {
    if (Given.Decisions.empty())
      return std::nullopt;
    return findDecision(Given, place(*Call.getCaller()), place(*Call.getCalledFunction()));
  }

  Place place(const llvm::Function &F) const {
    llvm::StringRef Symbol = llvm::GlobalValue::dropLLVMManglingEscape(F.getName());
    if (!AtLink)
      return {Symbol, Source};
    if (F.hasFnAttribute(Mark))
      return {Symbol, F.getFnAttribute(Mark).getValueAsString()};
    return {Symbol, F.hasAvailableExternallyLinkage() ? "" : llvm::StringRef(Source)};
  }

private:
  // A link holds many files, so it leaves alone only what the named sections call.
  void fenceNamedSections() {
    std::vector<const llvm::Function *> Waiting;
    for (const llvm::Function &F : M)
      if (inNamedSection(F))
        Waiting.push_back(&F);
    while (!Waiting.empty()) {
      const llvm::Function *F = Waiting.back();
      Waiting.pop_back();
      if (!Fenced.insert(F->getName()).second)
        continue;
      for (const llvm::Instruction &Each : llvm::instructions(F))
        if (auto *Call = llvm::dyn_cast<llvm::CallBase>(&Each); Call && Call->getCalledFunction())
          Waiting.push_back(Call->getCalledFunction());
    }
  }

  static constexpr const char *Mark = "es-inliner";
  llvm::Module &M;
  const Settings &Given;
  const bool AtLink;
  std::string Source;
  llvm::StringSet<> Fenced;
};

} // namespace es
