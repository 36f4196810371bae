namespace drive {
template <typename Speed, int Poles> class Motor {
  public:
    __attribute__((noinline)) void set(Speed speed);
};

template <typename Speed, int Poles> void Motor<Speed, Poles>::set(Speed speed) {
    *reinterpret_cast<volatile Speed *>(0xf0000000) = speed;  // at: set
}
}  // namespace drive

extern "C" void throttle_up() {
    drive::Motor<int, 4>().set(1);
}
