// Small templates in the manner of a standard library, quick to compile because they include none.
#pragma once

extern "C" void* malloc(__SIZE_TYPE__);
extern "C" void free(void*);
extern "C" void abort();
extern "C" int printf(const char*, ...);

template <class T> struct Allocator {
  static void check(unsigned count) {
    if (count > (1u << 20)) abort();
  }
  static T* allocate(unsigned count) {
    check(count);
    return static_cast<T*>(malloc(count * sizeof(T)));
  }
  static void release(T* items) {
    if (items) free(items);
  }
};

template <class T> T* copy_range(const T* first, const T* last, T* out) {
  while (first != last) *out++ = *first++;
  return out;
}

template <class T> const T& larger(const T& a, const T& b) { return a < b ? b : a; }

template <class T> void exchange(T& a, T& b) {
  T kept = a;
  a = b;
  b = kept;
}

template <class T> class List {
 public:
  List() = default;
  List(const List&) = delete;
  ~List() { Allocator<T>::release(items_); }
  unsigned size() const { return size_; }
  T& at(unsigned index) {
    if (index >= size_) abort();
    return items_[index];
  }
  void add(const T& item) {
    if (size_ == room_) grow();
    items_[size_++] = item;
  }
  void sort() {
    for (unsigned i = 1; i < size_; ++i) sink(i);
  }
  template <class F> void each(F visit) {
    for (unsigned i = 0; i < size_; ++i) visit(items_[i]);
  }

 private:
  void sink(unsigned i) {
    for (; i > 0 && items_[i] < items_[i - 1]; --i) exchange(items_[i], items_[i - 1]);
  }
  unsigned next_room() const { return larger(4u, 2 * room_); }
  void adopt(T* items, unsigned room) {
    Allocator<T>::release(items_);
    items_ = items;
    room_ = room;
  }
  void grow() {
    unsigned room = next_room();
    T* items = Allocator<T>::allocate(room);
    copy_range(items_, items_ + size_, items);
    adopt(items, room);
  }
  T* items_ = nullptr;
  unsigned size_ = 0, room_ = 0;
};

int median(int seed, int count);
long span_total(int seed, int count);
double mean_square(int seed, int count);
extern "C" unsigned scramble(unsigned value);
