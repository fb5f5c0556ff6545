//! Links, paths, and what the file system knows about a file.

use crate::sys::FileStatus;
use std::ffi::CString;
use std::fs::{File, TryLockError};
use std::io::{self, ErrorKind};
use std::os::windows::fs::OpenOptionsExt;
use std::os::windows::io::AsRawHandle;
use std::path::{Path, PathBuf};
use windows_sys::Win32::Foundation::{ERROR_CRC, ERROR_IO_DEVICE, ERROR_LOCK_VIOLATION};
use windows_sys::Win32::Storage::FileSystem::{
    BY_HANDLE_FILE_INFORMATION, FILE_BASIC_INFO, FILE_FLAG_BACKUP_SEMANTICS,
    FILE_FLAG_OPEN_REPARSE_POINT, FILE_READ_ATTRIBUTES, FileBasicInfo, GetFileInformationByHandle,
    GetFileInformationByHandleEx, LOCKFILE_EXCLUSIVE_LOCK, LOCKFILE_FAIL_IMMEDIATELY, LockFileEx,
};
use windows_sys::Win32::System::IO::OVERLAPPED;

/// Windows counts time in ticks since 1601.
const TICKS_A_SECOND: i64 = 10_000_000;
const NANOSECONDS_A_TICK: i64 = 100;
const SECONDS_BEFORE_1970: i64 = 11_644_473_600;

impl FileStatus {
    pub fn of_file(file: &File) -> io::Result<Self> {
        let handle = file.as_raw_handle();
        let mut identity = BY_HANDLE_FILE_INFORMATION::default();
        let mut times = FILE_BASIC_INFO::default();
        let length = size_of_val(&times) as u32;
        // SAFETY: the handle is open, and each call gets the structure that it fills.
        let is_known = unsafe {
            GetFileInformationByHandle(handle, &mut identity) != 0
                && GetFileInformationByHandleEx(
                    handle,
                    FileBasicInfo,
                    (&raw mut times).cast(),
                    length,
                ) != 0
        };
        if !is_known {
            return Err(io::Error::last_os_error());
        }
        let joined = |high: u32, low: u32| u64::from(high) << 32 | u64::from(low);
        let seconds = |ticks: i64| ticks / TICKS_A_SECOND - SECONDS_BEFORE_1970;
        // FAT keeps no time of change.
        let changed = times.ChangeTime.max(times.LastWriteTime);
        Ok(Self {
            device: identity.dwVolumeSerialNumber.into(),
            inode: joined(identity.nFileIndexHigh, identity.nFileIndexLow),
            length: joined(identity.nFileSizeHigh, identity.nFileSizeLow),
            changed_seconds: seconds(changed),
            changed_nanoseconds: changed % TICKS_A_SECOND * NANOSECONDS_A_TICK,
            modified_seconds: seconds(times.LastWriteTime),
        })
    }

    /// Of a file or a folder.
    pub fn of_path(path: &Path) -> io::Result<Self> {
        Self::of_file(&open_to_ask(path, 0)?)
    }

    /// As [`Self::of_path`], but of a symbolic link itself.
    pub fn of_link(path: &Path) -> io::Result<Self> {
        Self::of_file(&open_to_ask(path, FILE_FLAG_OPEN_REPARSE_POINT)?)
    }
}

fn open_to_ask(path: &Path, flags: u32) -> io::Result<File> {
    // Without that flag a folder cannot be opened.
    let flags = flags | FILE_FLAG_BACKUP_SEMANTICS;
    File::options()
        .access_mode(FILE_READ_ATTRIBUTES)
        .custom_flags(flags)
        .open(path)
}

/// The space that a file takes up. It has no holes unless it asked for them.
pub fn bytes_on_disk(path: &Path) -> io::Result<u64> {
    Ok(path.metadata()?.len())
}

/// Makes `link` a symbolic link to the file `target`. Most accounts may not.
pub fn symlink(target: impl AsRef<Path>, link: impl AsRef<Path>) -> io::Result<()> {
    // A link with forward slashes is made, and then leads nowhere.
    let target = PathBuf::from_iter(target.as_ref().components());
    std::os::windows::fs::symlink_file(target, link)
}

/// A temporary file has its folder's permissions already.
pub fn leave_to_umask(_: &mut tempfile::Builder) {}

/// A path as llama.cpp takes it, which is in UTF-8.
pub fn c_path(path: &Path) -> io::Result<CString> {
    let not_unicode = || {
        io::Error::new(
            ErrorKind::InvalidFilename,
            "the path is not Unicode; rename it",
        )
    };
    Ok(CString::new(path.to_str().ok_or_else(not_unicode)?)?)
}

/// Locks a file until it is closed, and waits for that if need be.
pub fn lock(file: &File) -> io::Result<()> {
    lock_far_byte(file, LOCKFILE_EXCLUSIVE_LOCK)
}

/// As [`lock`], without waiting.
pub fn try_lock(file: &File) -> Result<(), TryLockError> {
    let flags = LOCKFILE_EXCLUSIVE_LOCK | LOCKFILE_FAIL_IMMEDIATELY;
    lock_far_byte(file, flags).map_err(|error| {
        if error.raw_os_error() == Some(ERROR_LOCK_VIOLATION.cast_signed()) {
            TryLockError::WouldBlock
        } else {
            TryLockError::Error(error)
        }
    })
}

/// Windows keeps every other handle, such as llama.cpp's, from the bytes that are locked. So the
/// lock is on a byte that no file has.
fn lock_far_byte(file: &File, flags: u32) -> io::Result<()> {
    let mut place = OVERLAPPED::default();
    place.Anonymous.Anonymous.OffsetHigh = 1 << 30;
    // SAFETY: the handle is open and synchronous, so the call is done with `place` when it returns.
    let is_locked = unsafe { LockFileEx(file.as_raw_handle(), flags, 0, 1, 0, &mut place) } != 0;
    if !is_locked {
        return Err(io::Error::last_os_error());
    }
    Ok(())
}

/// Whether the disk or its driver failed. The standard library has no error kind for that.
pub fn is_device_fault(error: &io::Error) -> bool {
    let code = error.raw_os_error().map(i32::cast_unsigned);
    matches!(code, Some(ERROR_IO_DEVICE | ERROR_CRC))
}
