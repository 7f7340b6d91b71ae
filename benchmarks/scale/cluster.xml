<?xml version="1.0"?>
<!DOCTYPE platform SYSTEM "https://simgrid.org/simgrid.dtd">
<!-- Its speeds do not matter: only bytes and messages are read from the simulation. -->
<platform version="4.1">
  <cluster id="cluster" prefix="n" suffix="" radical="0-4095" speed="1Gf" bw="25GBps" lat="1us"/>
</platform>
