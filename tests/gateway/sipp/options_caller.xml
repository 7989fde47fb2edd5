<?xml version="1.0" encoding="UTF-8"?>
<!-- A PBX asks whether the gateway is there. -->
<scenario name="options_caller">
  <send retrans="500"><![CDATA[
    OPTIONS sip:[service]@[remote_ip]:[remote_port] SIP/2.0
    Via: SIP/2.0/UDP [local_ip]:[local_port];branch=z9hG4bK-[pid]-[call_number]-1
    From: "Desk" <sip:101@[local_ip]>;tag=[call_number]
    To: <sip:[service]@[remote_ip]>
    Call-ID: [call_id]
    CSeq: 1 OPTIONS
    Max-Forwards: 70
    Content-Length: 0
  ]]></send>
  <recv response="200">
    <action><ereg regexp="Allow: INVITE" search_in="msg" check_it="true" assign_to="found"/></action>
  </recv>
  <Reference variables="found"/>
</scenario>
