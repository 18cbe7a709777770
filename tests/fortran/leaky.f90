! Leaks from each kind of scope, and prints an out-of-memory message. binding.py reads the comments,
! which give each block's bytes and the name that its procedure should have.
module grid
  use tarn
  implicit none
  real, pointer :: cells(:, :)
contains
  subroutine make_grid()
    call tarn_allocate(cells, [0, 0], [9, 9]) ! 400 grid::make_grid
  end subroutine
end module

subroutine outside()
  use, intrinsic :: iso_c_binding, only: c_ptr
  use tarn
  implicit none
  type(c_ptr) :: address

  call tarn_allocate(address, 300) ! 300 outside
end subroutine

program leaky
  use grid
  implicit none
  integer, pointer :: counts(:)
  character(1500) :: errmsg = ''
  integer :: stat
  interface
    subroutine outside()
    end subroutine
  end interface

  call inside()
  call tarn_allocate(counts, [25]) ! 100 main program
  call make_grid()
  call outside()
  call tarn_allocate(counts, [10**6], stat=stat, errmsg=errmsg)
  print '(a)', trim(errmsg)
contains
  subroutine inside()
    call tarn_allocate(counts, [50]) ! 200 inside
  end subroutine
end program
