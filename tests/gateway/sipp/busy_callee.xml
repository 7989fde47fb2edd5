<?xml version="1.0" encoding="UTF-8"?>
<!-- It checks the number and the caller id, and is busy. -->
<scenario name="busy_callee">
  <recv request="INVITE">
    <action><ereg regexp="sip:201@.*From: .Desk. .sip:101@" search_in="msg" check_it="true" assign_to="found"/></action>
  </recv>
  <send retrans="500"><![CDATA[
    SIP/2.0 486 Busy Here
    [last_Via:]
    [last_From:]
    [last_To:];tag=far[call_number]
    [last_Call-ID:]
    [last_CSeq:]
    Content-Length: 0
  ]]></send>
  <recv request="ACK"/>
  <Reference variables="found"/>
</scenario>
