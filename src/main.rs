fn main() -> std::process::ExitCode {
    refract::main()
}
