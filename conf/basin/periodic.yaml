name: periodic
